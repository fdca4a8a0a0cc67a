"""Run as `python3 -c`, with HOST:PORT arguments. Prints, as JSON, what each address answers a caller without a key."""

import http.client
import json
import sys
from concurrent.futures import ThreadPoolExecutor

ROUTES = (
    *("GET /health", "GET /metrics", "GET /v1/models", "POST /v1/chat/completions", "POST /invocations"),
    *("GET /workers", "POST /workers", "GET /server_info", "POST /update_weights_from_disk", "POST /collective_rpc"),
    *("PUT /route", "PUT /table", "GET /traffic"),
)


def status(address, route):
    connection = http.client.HTTPConnection(address, timeout=30)
    try:
        connection.request(*route.split(), None if route.startswith("GET") else "{}")
        return connection.getresponse().status
    finally:
        connection.close()


def knock(target):
    """An address that begins with `tcp:` is only connected to."""
    address = target.removeprefix("tcp:")
    try:
        if address != target:
            http.client.HTTPConnection(address, timeout=30).connect()
            return "accepts"
        with ThreadPoolExecutor(len(ROUTES)) as threads:
            return dict(zip(ROUTES, threads.map(status, [address] * len(ROUTES), ROUTES), strict=True))
    except ConnectionRefusedError:
        return "closed"


with ThreadPoolExecutor(4) as threads:
    print(json.dumps(dict(zip(sys.argv[1:], threads.map(knock, sys.argv[1:]), strict=True))))
