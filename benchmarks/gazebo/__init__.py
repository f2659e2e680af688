"""Upstream's TurtleBot 3 Burger in upstream's house, scored from Gazebo's truth and contacts."""
