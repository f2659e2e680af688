"""The guard, its collision check, and the `cmd_vel` watchdog."""
