"""Compares rules for choosing an engine, on simulated engines. See docs/benchmarks.md."""
