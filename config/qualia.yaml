# Every setting, at its default. Copy this file, keep what you change, and pass it with
# `qualia up --config FILE` or `ros2 launch qualia stack.launch.py params_file:=FILE`.
/**:
  ros__parameters:
    robot:
      radius_m: 0.2
      # footprint: [0.2, 0.15, -0.2, 0.15, -0.2, -0.15, 0.2, -0.15]  # or Nav2's "[[x, y], …]"; replaces the radius
      max_speed_mps: 0.5
      max_turn_radps: 1.5
      max_accel_mps2: 1.0         # the guard also counts on the base braking this hard
      max_turn_accel_radps2: 4.0
      latency_s: 0.15             # from a command until odometry shows it
      hazard_timeout_s: 0.0       # if set, missions halt while `hazard` has been silent this long

    lidar:
      clear_range_m: 3.0          # how far a beam with no return is trusted to be clear
      self_calibration: true      # learn the next five, and check the mount against the wheels
      max_range_m: 0.0            # a range this long is no return; 0 takes range_max
      clock_offset_s: 0.0         # how far odometry's clock is ahead of the lidar's
      sweep_s: 0.0                # how long a sweep takes; 0 takes time_increment
      stamp_offset_s: 0.0         # when the sweep began, counted from its stamp (LD19: -0.1)
      sweep: auto                 # or forward, reversed or instant: the order the beams were taken in
      # blind_sectors_deg: [135.0, 225.0]  # from, to pairs; anticlockwise, 0 is ahead

    obstacles:                    # sensors for what the lidar misses: docs/reference/obstacle-sources.md
      # cloud_topics: [camera/depth/color/points]
      # scan_topics: [low_scan]
      # range_topics: [sonar, cliff]
      # frames: [cliff_left, cliff_right]
      robot_height_m: 1.5
      step_m: 0.03
      base_height_m: 0.0
      range_m: 2.5
      missing_floor_is_drop: true

    ros:
      namespace: ""
      global_tf: false            # in a namespace, use /tf and /tf_static all the same
      use_sim_time: false         # follow /clock; always on with --sim and --play
      scan_topic: scan            # a LaserScan, a MultiEchoLaserScan, or a 3D lidar's PointCloud2
      # extra_scan_topics: [scan_rear]  # further lidars to map with; a silent one holds the robot
      cloud_min_height_m: 0.1     # a 3D lidar's points below this are the floor
      cloud_max_height_m: 0.0     # and those above this are ignored; 0 takes 0.3 m above the lidar
      odom_topic: odom            # or tf, which is also used if nobody publishes the topic
      imu_topic: ""               # a gyro for SLAM's heading; if empty, only a log's is used; or none
      cmd_vel_topic: cmd_vel
      cmd_vel_type: auto          # or Twist, or TwistStamped
      hazard_topic: hazard
      battery_topic: battery_state
      map_frame: map              # the other frames are named by the odometry and the scan
      park_after_s: 30.0          # the nodes slow down once the robot has stood idle this long; 0 is never

    map:
      resolution_m: 0.05

    navigation:                   # classes by dotted path: see docs/guide/extending.md
      planner: qualia_runners.navigation.planners.hybrid_astar.planner.HybridAStarPlanner
      controller: qualia_runners.navigation.controllers.mppi.MppiController
      # layers: [my_robot.layers.MyLayer]  # applied after the built-in ones, and before keep-out
      xy_goal_tolerance_m: 0.05   # a goal is completed only at rest, and within these two
      yaw_goal_tolerance_rad: 0.087
      max_reverse_mps: 0.25       # 0 for a base that must not reverse
      clearance_m: 0.3            # paths keep this gap to obstacles wherever there is room
      search_limit_m: 200.0       # how far to drive for a goal whose path crosses unmapped space

    missions:
      # behaviors: [my_robot.missions.MyKind]  # kinds of mission, beside the built-in ones
      image_topic: camera/image_raw  # of a picture task that names none: Image or CompressedImage

    belief:
      pace_ms: 250                # QUALIA_BELIEF_PACE_MS; 0 turns the pace gate off

    fly:
      mode: prior                 # QUALIA_FLY_MODE; or "off"
      coupling_scale: 1.0         # QUALIA_FLY_COUPLING_SCALE; clamped to 0.25-4
      adapt: false                # a failed mission raises the scale, and a completed one lowers it
      # prior_path: prior.json    # QUALIA_FLY_PRIOR_PATH; relative to this file

    agent:
      port: 8080                  # QUALIA_WEB_PORT
      # url: http://127.0.0.1:8080  # QUALIA_AGENT_URL; where strands post, if not to this port
      # listen: 0.0.0.0:8443      # --listen; adds a TLS listener on the network
      # certificate: robot.pem    # your own, in place of the one made for the home;
      # private_key: robot.key    # both are relative to this file

    battery:                      # a low one sends the robot to its dock, or else home
      low_charge: 0.2             # 0-1, left on arriving at the dock; 0 never counts it as low
      low_voltage: 0.0            # if set, the voltage decides instead
      resume_charge: 0.9          # missions go on once it has charged to this

    docking:
      dock_command: ""            # for a base that docks by itself; it is run without a shell
      undock_command: ""
      command_timeout_s: 120.0

    waking:
      arm: false                  # arm once in each run, when first localized in a saved map, or docked by command

    evidence:
      segment_s: 60.0             # a segment is sealed after this long,
      segment_mb: 64.0            # at this size, or when a mission ends
      quota_mb: 4000.0            # beyond this, the oldest unpinned segments go
      min_free_mb: 500.0          # likewise; and below it, nothing is recorded
      incident_days: 30.0         # then an incident's pin gives way to the quota
      thin_when_idle: true        # only samples are recorded while nothing happens
      runs_kept: 20               # maps/RUN and runs/RUN; saved maps are never removed
      # topics: [imu, camera/image_raw/compressed]  # recorded beside the stack's own

    learning:
      automatic: true             # train whenever there is enough new evidence, and the robot is idle
      min_driving_s: 180.0        # sealed driving for a first model, and again for each later one
      iterations: 2500
      deadline_s: 1800.0

    sim:                          # disturbances for the simulated robot
      people: false
      people_unyielding: 0.3      # the fraction of them who never give way
      # people_tracks: crowd.csv  # recorded people instead (t_s,id,x_m,y_m); relative to this file
      people_shape: legs          # or disc
      closing_doors: false
      camera: false               # a small camera, on missions.image_topic
      skid: false
      dead_band: false
      latency: false
      blind_rear: false
      holds_command: false
      command_delay_s: 0.0        # how long commands take to reach the wheels; `latency` adds 0.2
      response_lag_s: 0.0         # the time constant with which the wheels follow a command
      turn_fraction: 1.0          # how much of the wheels' turn the base makes; odometry reports all
      dark_surfaces: 0.0          # the fraction of the walls that return only from within 1 m
      vanishing_surfaces: 0.0     # the fraction that stop returning within 0.7 m
      dropouts: 0.0               # the fraction of the beams that get no return
      speckle: 0.0                # the fraction that give a false near return
      lag_s: 0.0                  # how late scans and odometry arrive
      lag_growth: 0.0             # seconds of lag gained each second

    sim_lidar:                    # the simulated lidar; the stack itself learns a lidar from its scans
      range_min_m: 0.05
      range_max_m: 12.0
      rate_hz: 10.0               # 2-40
      view_deg: 360.0
      beams: 360
      noise_m: 0.01
      x_m: 0.05                   # the mount, in the base's frame
      y_m: 0.0
      yaw_deg: 0.0                # the middle of the view
      miss: inf                   # no return reads as: inf, nan, zero, past_max or under_max
      sweep: instant              # or forward, or reversed: the beams are taken one by one
      stamp: start                # or end, of the sweep
      rear: false                 # a twin that faces backwards, on the same topic
      rear_rate_hz: 0.0           # the rate of any twin; 0 takes rate_hz
      rings: 0                    # if set, a 3D lidar that sends clouds
      z_m: 0.3                    # a 3D lidar's height

    sim_gyro:                     # simulated if ros.imu_topic names a topic
      bias_radps: 0.02            # each seed draws a bias of up to this
      drift_radps: 0.001          # how far the bias wanders in 100 s
      noise_radps: 0.003
      upside_down: false

    sim_dock:
      shape: none                 # or box, v, posts, cradle or flat
      backwards: false            # the robot's contacts are on its tail
      # pose: [1.0, 2.0, 0.0]     # the docked robot's, in the plan; if unset, by a wall near the start
      start_docked: true
      contact_failures: 0.0       # the fraction of good dockings that get no current
      lidar_off: false            # no scans while the contacts are closed

    sim_battery:
      capacity_wh: 0.0            # 0 for no battery
      start_charge: 0.9
      idle_w: 8.0
      drive_w_per_mps: 30.0
      charge_w: 30.0
      full_voltage: 16.8
      rate_hz: 1.0
      percentage: fraction        # or percent, voltage (0-100, from the voltage), zero or nan
      reports_status: true
      reports_current: true
      charger_delay_s: 2.0        # from contact until current flows

    sim_obstacles:                # the simulated sensors of `obstacles`, and boxes for them to see
      # boxes: [3.0, 1.6, 3.6, 2.4, 0.0, 0.06]
      camera_height_m: 0.3
      camera_pitch_deg: 10.0
      scanner_height_m: 0.04
      scanner_pitch_deg: 0.0
      ranger_height_m: 0.05
      ranger_pitch_deg: 0.0
      pitch_error_deg: 0.0
