"""The planner over headings, for a robot whose footprint is a polygon."""
