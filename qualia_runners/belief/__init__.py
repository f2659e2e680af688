"""Turns sensor data into belief commits."""
