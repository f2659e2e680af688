# Pinkie, the reference robot: a differential-drive base with a 360-beam 10 Hz lidar, on an aarch64
# board with six slow cores and 3.6 GiB. The default simulated lidar is its lidar.
/**:
  ros__parameters:
    robot:
      radius_m: 0.2
      max_speed_mps: 0.3          # raise it once the first drives have gone well
      max_turn_radps: 1.0
      max_accel_mps2: 0.8

    evidence:                     # to fit a small SD card
      quota_mb: 2000.0
      min_free_mb: 1000.0
      runs_kept: 10

    learning:
      deadline_s: 3600.0          # slow cores train for longer
