"""The ROS nodes of this package. They only carry messages to and from the cores."""
