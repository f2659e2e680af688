"""Next-best-view exploration: where to go next."""
