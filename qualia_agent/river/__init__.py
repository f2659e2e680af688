"""River: what has happened, in words. The braid's events, and what else the agent sees."""
