"""A program behind a guard that is only a socket, so that a test sees the very bytes that reach it."""

import contextlib
import socket

from testbed.drivers.guard import ADDRESS, POOL_KEY

PATIENCE = 60
STRANGER, TRAINER = "127.0.0.8", "127.0.0.9"
WITH_KEY = f"X-Workerpool-Key: {POOL_KEY}"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def head(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: engine", *headers, "", ""]).encode()


def connect(guard, source=STRANGER, address=ADDRESS, port=None):
    return socket.create_connection((address, port or guard.port), PATIENCE, (source, 0))


def accept(listener):
    connection, _ = listener.accept()
    connection.settimeout(PATIENCE)
    return connection


def read_until(connection, end):
    data = b""
    while end not in data:
        piece = connection.recv(65536)
        assert piece, f"it ended after {data!r}"
        data += piece
    return data


def read_all(connection):
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while piece := connection.recv(65536):
            data += piece
    return data
