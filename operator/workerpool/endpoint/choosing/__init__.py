"""Decides which waiting request goes next, and to which engine. It does no I/O, so the simulator runs it too.

Start at queue.py.
"""
