"""The `registry` and `jepa_runtime` nodes."""
