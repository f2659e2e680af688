"""Navigation benchmarks, in the simulator. Run `python -m benchmarks.navigation --help`."""
