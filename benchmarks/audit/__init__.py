"""Runs with one hidden fault each, and how often the audit finds it."""
