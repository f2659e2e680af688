"""Geometry, sensors, log readers, settings, storage, state and map files. No ROS."""

__version__ = "0.1.0"
