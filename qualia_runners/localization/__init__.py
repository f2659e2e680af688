"""Localization in a saved map."""
