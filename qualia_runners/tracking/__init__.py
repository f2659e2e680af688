"""Detects and tracks moving obstacles in the scan. Points and velocities are complex: x + iy."""
