"""Accepts connections, each with a thread. Anyone on the node's network can open one, so their number is bounded."""

import contextlib
import socket
import socketserver
import sys
import threading
from typing import Any

CONNECTIONS = 128  # besides the uploads to peers, which have their own limit


class Listener(socketserver.ThreadingTCPServer):
    """When it is full, it closes the oldest connection. Idle ones then cannot keep out a probe or the operator."""

    daemon_threads = True

    def __init__(self, port: int, handler: type[socketserver.BaseRequestHandler]) -> None:
        super().__init__(("", port), handler, bind_and_activate=False)
        self.socket.close()
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        self.socket = socket.create_server(("", port), family=family, dualstack_ipv6=both)
        self._open: list[socket.socket] = []
        self._changing = threading.Lock()

    def keep_open(self, connection: socket.socket) -> None:
        with self._changing, contextlib.suppress(ValueError):
            self._open.remove(connection)

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._changing:
            self._open.append(request)
            if len(self._open) > CONNECTIONS:
                with contextlib.suppress(OSError):
                    self._open.pop(0).shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self.keep_open(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError | TimeoutError):  # Callers go away all the time.
            super().handle_error(request, client_address)
