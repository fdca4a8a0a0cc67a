"""Socket options that bound what a slow or dead peer can cost. The kernel enforces them, at no cost for each chunk."""

import socket

# Small buffers pass a slow client's back-pressure on to the engine before much of its reply has piled up here.
BUFFER_BYTES = 32 * 1024
BACKLOG = 4096
PROBE_SECONDS = 10
DEAD_UPSTREAM_SECONDS = 30
TCP_NOTSENT_LOWAT = 25  # From linux/tcp.h. A Python built against old headers, such as conda-forge's, lacks the name.


def listener(port: int, stall_seconds: int) -> socket.socket:
    """Accepted connections inherit its options."""
    if socket.has_dualstack_ipv6():
        sock = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=BACKLOG)
    else:
        sock = socket.create_server(("", port), backlog=BACKLOG)
    sock.setsockopt(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, BUFFER_BYTES)
    _give_up_after(sock, stall_seconds)
    return sock


def set_upstream_options(sock: socket.socket) -> None:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
    _give_up_after(sock, DEAD_UPSTREAM_SECONDS)


def _give_up_after(sock: socket.socket, seconds: int) -> None:
    """Ends the connection when the peer has accepted no data and answered no probe for this long."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, PROBE_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, PROBE_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, seconds * 1000)
