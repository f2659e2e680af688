"""Candidates and generations. Only the registry promotes or rolls back."""
