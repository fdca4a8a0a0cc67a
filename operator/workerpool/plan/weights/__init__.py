"""Weights that come from the cache: which revision, and which nodes to prepare."""
