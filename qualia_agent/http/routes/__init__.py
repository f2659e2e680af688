"""The HTTP routes, by topic. Each names the scope that it needs."""
