"""Rehearses a mission on a saved map, as seeded variants in the simulator."""
