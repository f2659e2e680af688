"""Atomic files, SQLite, lock files and shared memory."""
