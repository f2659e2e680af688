"""The agent: the braid's journal, the HTTP API, the operator page and the terminal UI."""
