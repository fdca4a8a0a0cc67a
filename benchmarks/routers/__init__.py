"""Compares the endpoint's choice of engines with that of other routers, under the same traffic from aiperf."""
