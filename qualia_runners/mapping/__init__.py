"""The occupancy grid, drawn from keyframes."""
