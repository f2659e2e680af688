"""The stack description, the supervisor, and a node's entry point."""
