# Whether the robot may move: only while it is armed and not stopped.

bool armed
bool stopped
string stop_reason
builtin_interfaces/Time stopped_at  # by the wall clock
int64 last_halt_ns  # changes at every stop or disarm, and at nothing else; 0 before the first
