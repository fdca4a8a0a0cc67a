"""Tells Gloo, over which an engine's ranks meet, which network interface has the pod's IP.

Gloo otherwise takes the address that the machine's name resolves to. On the host network that is often loopback, where
other nodes cannot reach it. The interface's name is known only on the node, so a shell looks it up and then replaces
itself with the engine.
"""

from workerpool.api.model import Engine
from workerpool.specs.group import Context
from workerpool.specs.settings import Settings

VARIABLE = "GLOO_SOCKET_IFNAME"
# 0x8915 is Linux's SIOCGIFADDR, whose answer has the address at byte 20. It fails for an interface that has none.
FIND_INTERFACE = """import contextlib, fcntl, socket, sys
for _, name in socket.if_nameindex():
    with contextlib.suppress(OSError):
        answer = fcntl.ioctl(socket.socket(), 0x8915, name.encode().ljust(40, bytes(1)))
        if socket.inet_ntoa(answer[20:24]) == sys.argv[1]:
            print(name)
            break"""
# A value from the image or from `envFrom` is kept. If the look-up fails, the variable is empty, which Gloo ignores.
SCRIPT = f'export {VARIABLE}="${{{VARIABLE}:-`python3 -c "$1" "$2"`}}"; shift 2; exec "$@"'


def wrapper(engine: Engine, settings: Settings, host: str) -> list[str]:
    """The words to put before the engine's command, if it needs any."""
    needed = engine.nodes > 1 and settings.host_network and VARIABLE not in settings.variable_names
    return ["bash", "-c", SCRIPT, "find-gloo-interface", FIND_INTERFACE, host] if needed else []


def on_loopback(context: Context) -> dict[str, str]:
    """The variables that keep Gloo's and NCCL's ports off the network, for an engine whose ranks are all they serve."""
    if not context.alone:
        return {}
    return {VARIABLE: "lo", "NCCL_SOCKET_IFNAME": "lo"}
