"""Serves the active model."""
