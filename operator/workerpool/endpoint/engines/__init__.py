"""Gets a request to an engine that has room. The decisions are made in choosing/, and the waiting and calling here.

Start at dispatch.py.
"""
