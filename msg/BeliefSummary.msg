# The eight belief slots, in order. A slot that was never written has NaN in both arrays.

builtin_interfaces/Time stamp
float32[8] free_energy
float32[8] age_s
