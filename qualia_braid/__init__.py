"""Events, the pure fold, the strand client, the arena, the pace gate, the fly prior. No ROS."""
