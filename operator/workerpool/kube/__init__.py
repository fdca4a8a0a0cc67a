"""Talking to the API server, and remembering what it said. Nothing here knows of the plan."""
