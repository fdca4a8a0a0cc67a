"""Resolves each hf:// or s3:// path to one revision, has nodes fetch it before a rollout, and reports the downloads.

Start with step.py, and with prefetch.py for rollouts. download_pods.py keeps the pods that those two ask for.
"""
