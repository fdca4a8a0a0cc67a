"""Finds engines that pass their health check and do no work, takes them out of routing, and restarts their cells.

Start with `check_hangs` in step.py.
"""
