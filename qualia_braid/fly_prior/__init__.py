"""The fly prior, which sets the planner's `belief_risk`."""
