"""The `qualia` command."""
