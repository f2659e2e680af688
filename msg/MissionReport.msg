# How far `explore` has got with a mission. With no id, it has none.

string id
float64 progress
uint32 leg
uint32 skipped
bool holding    # it waits for the broker to do the work of this leg
Visit[] visits  # for the results that the broker does not have yet
string outcome  # empty, completed or failed
string reason
string code     # of a failure, such as no_path

float64[3] pose  # x, y and yaw in the map
float64 remaining_m
float64 speed_mps
uint32 recoveries
uint32[] missed  # the indices of a patrol's skipped waypoints
string[] missed_codes
string dock      # the nearest by path; empty if there is none, or no battery
float64 dock_m   # the length of that path, and its time at the speed limits
float64 dock_s
string problem   # why `explore` cannot drive now; empty if it can
