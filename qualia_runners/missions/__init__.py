"""The mission queue, and the executor that runs the mission at its head."""
