"""The real vllm-router, which starts only from a command line that both of its builds take.

The official image holds a Rust binary, and PyPI a Python launcher around the same server. Each parses its own command
line. What the binary refuses besides is taken from `src/main.rs` of 0.1.17, the one file that they do not share.
"""

import sys
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator, Sequence

from vllm_router import launch_router
from vllm_router.router_args import RouterArgs

ONLY_IN_THE_LAUNCHER = {
    "--eviction-interval-secs",
    "--mini-lb",
    "--queue-size",
    "--queue-timeout-secs",
    "--rate-limit-tokens-per-second",
}
REPEATABLE = {"--prefill", "--decode", "--selector", "--worker-urls", "--kv-event-source", "--pd-kv-events"}
SOURCES_OF_ENGINES = {"--worker-urls", "--service-discovery", "--enable-igw", "--vllm-pd-disaggregation"}


def refusals(arguments: Sequence[str]) -> Iterator[str]:
    parser = ArgumentParser(allow_abbrev=False)
    RouterArgs.add_cli_args(parser)
    parser.parse_args(arguments)

    given = Counter(argument.partition("=")[0] for argument in arguments if argument.startswith("--"))
    for flag, times in given.items():
        if flag in ONLY_IN_THE_LAUNCHER:
            yield f"error: unexpected argument '{flag}' found"
        if times > 1 and flag not in REPEATABLE:
            yield f"error: the argument '{flag}' cannot be used multiple times"
    if SOURCES_OF_ENGINES.isdisjoint(given):
        yield "Error: Regular mode requires --worker-urls when not using service discovery"


def main() -> None:
    for refusal in refusals(sys.argv[1:]):
        sys.exit(refusal)
    launch_router.main()
