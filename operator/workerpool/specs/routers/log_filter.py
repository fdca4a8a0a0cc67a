"""Takes the colour and our own polls out of the log of sglang-router or vllm-router, which have no setting for either.

The router stays the container's first process, so it gets the signals and its exit code counts. Its launcher writes a
bad flag and a traceback to stderr, which is not filtered.
"""

from workerpool.specs import flags
from workerpool.specs.settings import Settings

SCRIPT = r"""import os, re, runpy, site, sys
source, sink = os.pipe()
if os.fork():
    os.dup2(sink, 1)
    if sys.argv[2:4] != ["python3", "-m"]:
        os.execvp(sys.argv[2], sys.argv[2:])
    os.close(source)
    os.close(sink)
    site.main()
    sys.argv = [re.sub(r"<(WORKERPOOL_\w+)>$", lambda found: os.environ[found[1]], word) for word in sys.argv[4:]]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    sys.exit()
os.close(sink)
for line in open(source, "rb"):
    line = re.sub(rb"\x1b\[[0-9;]*m", b"", line)
    if not (sys.argv[1] and re.match(sys.argv[1].encode(), line)):
        os.write(1, line)"""


def wrapper(settings: Settings, noise: str = "", secrets: str = "") -> list[str]:
    """Drops the lines that begin with a match of `secrets`, and of `noise` unless the user chooses what is logged."""
    if settings.group.command:  # It may be any program.
        return []
    patterns = [secrets]
    if is_ours(settings):
        patterns.append(noise)
    dropped = "|".join(pattern for pattern in patterns if pattern)
    return ["python3", "-S", "-c", SCRIPT, dropped]


def in_process(variable: str) -> str:
    """Ends an argument of a Python launcher. The wrapper puts the value in, where no process list shows it."""
    return f"<{variable}>"


def is_ours(settings: Settings) -> bool:
    """Whether the user has left it to us what the router logs."""
    return not (settings.group.command or flags.last(settings, "--log-level") or "RUST_LOG" in settings.variable_names)
