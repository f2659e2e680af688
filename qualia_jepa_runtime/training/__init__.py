"""From evidence to a candidate model, and the gates that it must pass."""
