# On top of the turtlebot3_burger profile.
/**:
  ros__parameters:
    lidar:
      stamp_offset_s: 0.0  # Gazebo takes every beam at the stamp; a real LDS-01 stamps a sweep's end
