"""Scan matching and scan odometry."""
