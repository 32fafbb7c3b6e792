"""The machine and the process: devices, hosts, files and the disk cache."""
