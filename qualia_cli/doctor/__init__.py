"""`qualia doctor`. Only `probe`, which runs in a child process, needs ROS."""
