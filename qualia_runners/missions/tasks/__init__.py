"""Work at a waypoint: its tasks, and its result. The broker runs them."""
