"""Poses, occupancy grids, footprints and polygons."""
