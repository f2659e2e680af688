# One decision of the guard.

builtin_interfaces/Time stamp
float64 linear_mps     # the command sent to the base
float64 angular_radps
string reason          # for people: why the guard is holding back; empty when it is not
bool armed             # armed, and not stopped
bool teleop            # a person is driving
string code            # for programs: the GuardReason in lower case, such as "obstacle"; or empty
