"""Driving to one goal: costmap, global planner, controller and recoveries."""
