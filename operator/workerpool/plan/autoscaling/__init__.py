"""Sizes engine groups from their demand, down to no cell, and keeps a model that sleeps from hiding a failed start.

Start at step.py. policy.py says in the background how many cells a group needs, sizes.py which cells those are, and
failed_starts.py what runs after a start has failed.
"""
