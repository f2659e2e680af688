# How far `explore` has got with a mission.

string id
float64 progress
uint32 leg
uint32 skipped
string outcome  # empty, completed or failed
string reason
string code     # of a failure, such as no_path
