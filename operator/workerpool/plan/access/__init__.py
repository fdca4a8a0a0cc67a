"""Who may call the pool's engines, routers and session servers.

A guard follows the policy in its pod's annotation, so it needs neither the operator nor the API server to answer.
"""
