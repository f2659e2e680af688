# ROBOTIS TurtleBot 3 Waffle or Waffle Pi. Its base has no cmd_vel timeout: run `qualia deadman` on it.
# From ROBOTIS-GIT/turtlebot3: the body and the lidar's mount (turtlebot3_waffle.urdf), the top speed
# (teleop_keyboard.py) and the turn limits (turtlebot3_navigation2/param/waffle.yaml).
# From ROBOTIS-GIT/hls_lfcd_lds_driver: the lidar (hlds_laser_publisher.cpp).
/**:
  ros__parameters:
    robot:
      # The camera is 80 mm ahead of the axle, and the plates end 197 mm behind it. The wheels are
      # the widest part.
      footprint: [0.08, 0.133, 0.033, 0.153, -0.033, 0.153, -0.197, 0.133,
                  -0.197, -0.133, -0.033, -0.153, 0.033, -0.153, 0.08, -0.133]
      max_speed_mps: 0.26
      max_turn_radps: 1.0
      max_accel_mps2: 0.8         # well under Nav2's 2.5, since the guard assumes this deceleration
      max_turn_accel_radps2: 3.2

    lidar:
      stamp_offset_s: -0.2        # the LDS stamps the end of its sweep; set 0.0 for Gazebo's lidar

    sim_lidar:                    # an LDS-01
      range_min_m: 0.12
      range_max_m: 3.5
      rate_hz: 5.0
      x_m: -0.064
      yaw_deg: 180.0              # so that the sweep begins and ends straight ahead
      miss: zero
      sweep: reversed
      stamp: end
