"""The sidecar in front of an engine, a router or a session server. Start at `connection.py`.

It has no credentials for the API server, and imports only `api/guard.py` of ours. docs/security.md says what it allows.
"""
