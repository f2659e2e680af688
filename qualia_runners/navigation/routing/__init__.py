"""Long trips: a coarse graph of the whole map, and fine plans in windows along its routes."""
