"""Runs the autoscaling policy, its peers and an oracle on the same simulated engines."""
