"""What a `cover` mission may ask for."""

MIN_WIDTH_M, MAX_WIDTH_M = 0.1, 2.0
MAX_EXTENT_M2 = 10_000
"""Of the box round the area, or round the known part of the map."""
