"""Tries a model's new engines on a share of its requests beside the old ones, and promotes them or rolls them back.

Start at step.py, which finds the models that have a release. course.py says when a release changes its state, trial.py
what runs in each state, and comparison.py whether the canary is worse.
"""
