"""The belief arena in shared memory, and the pace gate that reads it."""
