"""The kinds of mission, one to a file."""
