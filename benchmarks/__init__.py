"""Speed and memory beside other tools. Run each as `python -m benchmarks.NAME`."""
