"""The algorithms, free of ROS, and in `nodes` the ROS nodes that run them."""
