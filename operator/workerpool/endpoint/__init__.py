"""The proxy that `spec.endpoint` runs in front of a pool's models. It is a process of its own, with no API access.

Start at public.py. A request goes on through serving.py, delivery.py, attempts.py, engines/dispatch.py and sending.py,
and its reply through relay.py.
"""
