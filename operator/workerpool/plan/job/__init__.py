"""Runs `ray.job` on the pool's Ray head, attempt by attempt, and keeps requests from engines that lack its weights.

Start with step.py for the attempts, and with engines.py for the engines.
"""
