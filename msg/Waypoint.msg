# A named place or, if `place` is empty, a point in the map.

string place
float64 x
float64 y
float64 yaw
bool use_yaw  # face `yaw` on arrival
Task[] tasks  # of a goto or a patrol: done here, in order
