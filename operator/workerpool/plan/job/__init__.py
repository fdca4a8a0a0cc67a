"""Runs `ray.job` on the pool's Ray head, attempt by attempt, and keeps requests from engines that lost its weights.

Start with step.py for the attempts, and with stale_weights.py for the engines.
"""
