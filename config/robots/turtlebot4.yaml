# Clearpath TurtleBot 4, Standard or Lite. Its topics have the default names.
# From turtlebot/turtlebot4: the radius and the speeds (turtlebot4_navigation/config/nav2.yaml),
# the Standard's lidar mount (turtlebot4.urdf.xacro) and the docking actions (turtlebot4.cpp).
# From Slamtec/rplidar_ros: the lidar (node.cpp).
/**:
  ros__parameters:
    robot:
      radius_m: 0.175
      max_speed_mps: 0.26
      max_turn_radps: 1.0
      max_accel_mps2: 0.8         # well under Nav2's 2.5, since the guard assumes this deceleration
      max_turn_accel_radps2: 3.2
      hazard_timeout_s: 1.0       # `qualia create3-hazards` must be running

    docking:                      # in a namespace, name the actions in full: /NAME/dock
      dock_command: ros2 action send_goal dock irobot_create_msgs/action/Dock {}
      undock_command: ros2 action send_goal undock irobot_create_msgs/action/Undock {}

    evidence:
      topics: [imu]

    sim_lidar:                    # an RPLIDAR A1
      range_min_m: 0.15
      range_max_m: 12.0
      rate_hz: 10.0
      beams: 1080
      x_m: -0.04
      yaw_deg: 90.0
      miss: inf
      sweep: reversed
