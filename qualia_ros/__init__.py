"""What every node shares: the topic table, start-up and shutdown, message conversions."""
