"""Pose-graph SLAM: keyframes, loop closure and optimization."""
