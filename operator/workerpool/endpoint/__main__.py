"""`python -m workerpool.endpoint`, which the endpoint's pods run."""

import argparse
import dataclasses
import gc
import logging
import resource
import sys
from pathlib import Path

import uvloop

from workerpool.endpoint.config import Config, Mounts
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.request_log import Formatter
from workerpool.endpoint.server import serve


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m workerpool.endpoint", allow_abbrev=False)
    parser.add_argument("--port", type=int, required=True, help="the public port")
    parser.add_argument("--admin-port", type=int, required=True, help="the port for metrics, probes and pushes")
    parser.add_argument("--table", type=Path, required=True, help="the file with the routing table")
    parser.add_argument("--push-token", type=Path, required=True, help="the folder with the operator's token")
    parser.add_argument("--client-keys", type=Path, help="the folder with a file for each client's key")
    parser.add_argument("--engine-keys", type=Path, help="the folder with a file for each model that needs a key")
    parser.add_argument("--pool-key", type=Path, help="the folder with the key that the guards ask for")
    for limit in dataclasses.fields(Limits):
        parser.add_argument(f"--{limit.name.replace('_', '-')}", type=int, default=limit.default, metavar="N")
    args = parser.parse_args()
    limits = Limits(**{limit.name: getattr(args, limit.name) for limit in dataclasses.fields(Limits)})

    formatter, handler = Formatter(), logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("workerpool").setLevel(logging.INFO)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Each request holds two sockets.
    try:
        config = Config(Mounts(args.table, args.push_token, args.client_keys, args.engine_keys, args.pool_key))
    except (OSError, ValueError) as error:
        sys.exit(f"The endpoint cannot start from {args.table}: {error}")
    config.on_table(formatter.follow)
    gc.freeze()  # A full collection pauses every stream, so it should not also walk the imported modules.
    uvloop.run(serve(config, limits, args.port, args.admin_port))


if __name__ == "__main__":
    main()
