"""Experiments whose results are in docs/studies.md. Run each as `python -m studies.NAME`."""
