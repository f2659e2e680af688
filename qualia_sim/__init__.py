"""Sources of sensor data without a real robot: the simulator, and the log player."""
