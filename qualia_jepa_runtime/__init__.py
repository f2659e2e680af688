"""The world model: a lidar JEPA, with its training pipeline, registry and runtime."""
