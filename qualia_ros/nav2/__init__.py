"""Serves Nav2's clients: its actions and services, by their own names and types."""
