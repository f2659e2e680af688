"""A past mission, read back from its sealed evidence: as a replay, and as one MCAP."""
