"""Coverage path planning: sweeping a floor with a tool."""
