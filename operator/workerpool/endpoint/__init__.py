"""The proxy that `spec.endpoint` runs in front of a pool's routers. It is a process of its own, with no API access.

Start at public.py. A request goes on through delivery.py, attempts.py and routers.py, and its reply through relay.py.
"""
