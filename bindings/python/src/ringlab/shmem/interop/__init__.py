"""Symmetric memory in other libraries' types."""
