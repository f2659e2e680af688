"""Finds out what went wrong, from sealed evidence alone."""
