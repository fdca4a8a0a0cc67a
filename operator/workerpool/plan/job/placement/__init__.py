"""Placing a job's pods whole or not at all. Start at step.py."""
