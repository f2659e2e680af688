# A waypoint that `explore` has reached without work to do, or has given up.

uint32 leg
float64 ago_s
float64 x      # the robot's pose then, in the map
float64 y
float64 yaw
string status  # completed, failed or skipped
string code
string reason
