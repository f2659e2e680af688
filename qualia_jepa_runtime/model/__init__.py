"""The JEPA network, its features and its fault scores."""
