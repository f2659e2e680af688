string kind                # explore, goto, patrol, return_home, or a kind from the settings
Waypoint[] waypoints       # one for a goto, one or more for a patrol
uint32 laps 1              # patrol
string on_blocked "skip"   # patrol: skip, wait or fail
float64[] area             # explore: x1, y1, x2, y2, ... of a polygon; empty for everywhere
float64 timeout_s          # 0 for none
string json                # all fields, as the body of POST /missions. It is read only for a kind
                           # other than those four, and is always set in a Mission
