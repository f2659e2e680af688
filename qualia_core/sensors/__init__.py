"""From a driver's messages to filtered, deskewed scans, each with its odometry."""
