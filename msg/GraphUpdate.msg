# New keyframes, and the poses that are new or have moved. Both lists end at the newest keyframe.

uint32 first_scan
Keyframe[] scans
uint32 first_pose
float64[] poses  # x, y and yaw of each keyframe, in the map
