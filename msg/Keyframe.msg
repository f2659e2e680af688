# A filtered scan, in the base's frame.

builtin_interfaces/Time stamp
float64[2] origin      # the lidar's position on the base
float32[] bearings
float32[] ranges       # +inf for a beam that hit nothing, NaN for an invalid beam,
                       # -r for one that was free for r and then met something that moves
float32 clear_range_m  # how far an infinite range counts as free space
