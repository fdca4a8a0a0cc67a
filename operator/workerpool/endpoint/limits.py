"""What one replica takes on. Each field is also a flag, such as `--max-body-bytes`."""

from dataclasses import dataclass

MIB = 2**20


@dataclass(frozen=True)
class Limits:
    # On the public port. Past it, the connection that has been idle longest is closed.
    max_connections: int = 6144
    # A request's first line and its headers.
    max_head_bytes: int = 32 * 1024
    # Requests in flight, held ones included.
    max_requests: int = 4096
    max_body_bytes: int = 32 * MIB
    # A body is kept until its reply begins, so that it can be sent again.
    max_buffered_bytes: int = 256 * MIB
    max_held_requests: int = 1024
    max_held_bytes: int = 64 * MIB
    # How long a client may take over a head, go without sending more of its body, or leave a reply unread.
    stall_seconds: int = 30
    # How long the hosts of a request's media may take, and how many connections to them may be open.
    media_seconds: int = 30
    max_media_connections: int = 256
    # How long a connection to an engine, a router or another replica may take.
    connect_seconds: int = 2
    # How long an engine may take over a question of the replica's own, and another replica may be silent.
    answer_seconds: int = 5
    # How long a revision may take over a whole probe, which asks for 16 tokens.
    probe_timeout_seconds: int = 10
    # After SIGTERM, a replica exits once it has had no request for this long.
    quiet_seconds: int = 5
