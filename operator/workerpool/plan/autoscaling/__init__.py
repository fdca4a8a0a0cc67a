"""Sizes engine groups from their demand."""
