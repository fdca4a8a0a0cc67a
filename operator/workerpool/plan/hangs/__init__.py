"""Engines that pass their health check and do no work."""
