"""Learning a dock, finding it in the scan, and creeping onto it and off it."""
