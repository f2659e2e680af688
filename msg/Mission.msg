string id
string kind
string status      # queued, running or paused; then completed, failed, cancelled or interrupted
string reason
bool stopping      # it will end once the robot is at rest
float64 progress   # 0-1; an exploration does not know its own, and stays at 0 until it completes
float64 elapsed_s  # of running while armed
uint32 leg         # how many waypoints are behind it, over all laps
uint32 skipped     # how many of those were blocked
MissionOrder order
string title       # for display, such as "Go to kitchen"
bool holding       # it has arrived at a waypoint or a dock, and the work there is under way
bool seeking       # it is queued, and the lost robot moves to find itself in the map
string code        # why it did not complete, such as no_path; empty if it is open or completed
string run_id
string source      # who sent it: page, cli, http, rviz, nav2, ros, demo or robot
string created_at  # RFC 3339. This and the fields below are empty where they are not known
string started_at
string ended_at
float64[] ended_pose  # x, y and yaw in the map
string ended_near  # the place within 1 m of that pose
