# The belief_risk block of the planner's requests. Both weights are 0 with the fly prior off.

float64 uncertainty_weight  # 0-1: increases clearance from obstacles and unknown space
float64 semantic_novelty    # 0-1: the weight of novelty in a goal's utility
float64 coupling_scale      # the scale that both were computed with
