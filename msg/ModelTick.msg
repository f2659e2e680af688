# The world model's output for one scan. The values are NaN while there is no model.

builtin_interfaces/Time stamp  # the scan's
uint64 generation              # 0 is no model
float64 surprise               # negative log-likelihood of the scan's latent, in nats per cell
float64 entropy                # entropy of the prediction, in nats per cell
float64 drift                  # recent prediction error above normal driving, in robust standard deviations
string alarm                   # stuck, slipping, kidnapped, or empty
string geometry                # the scan-match check: one of those three, well, or unknown
bool approved                  # whether the model is approved, so that its alarm takes effect
