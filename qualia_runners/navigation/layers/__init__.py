"""Costmap layers."""
