"""`python -m workerpool.weights`, which the `weights` container runs."""

import argparse
import logging
import os
import re
import signal
import sys
import time
from typing import get_args

from workerpool.api.downloads import POD_VARIABLE, TOKEN_VARIABLE, Files, Layout, Namespace, Source, locate
from workerpool.weights.attempt import CacheSettings
from workerpool.weights.holdings import HeldSources
from workerpool.weights.server import serve

STALL_VARIABLE, STALL_SECONDS = "WORKERPOOL_WEIGHTS_STALL_SECONDS", "120"
PEER_VARIABLE, PEER_SECONDS = "WORKERPOOL_WEIGHTS_PEER_SECONDS", "10"


def main() -> None:
    # PID 1 ignores a signal that has no handler. Nothing needs tidying: locks end with the process, and files resume.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    parser = argparse.ArgumentParser(prog="python -m workerpool.weights", allow_abbrev=False)
    parser.add_argument("--cache", required=True, help="the cache's folder, for all namespaces")
    parser.add_argument("--namespace", type=_folder_name, required=True, help="the pod's namespace")
    parser.add_argument("--namespace-uid", type=_folder_name, help="its UID, if other namespaces share the cache")
    parser.add_argument("--namespace-created", type=int, help="when it was created, in seconds since 1970")
    parser.add_argument("--port", type=int, required=True, help="the port for probes and the operator")
    parser.add_argument("--max-bytes", type=int, help="the cache's size limit; default: what the disk holds")
    parser.add_argument("--path", type=_remote_path, help="the model, as hf:// or s3://")
    parser.add_argument("--files", choices=get_args(Files), help="which of the model's files are needed")
    parser.add_argument("--layout", choices=get_args(Layout), default="usual", help="which copy of the weights")
    parser.add_argument("--with", dest="named", action="append", default=[], help="a file or a folder to take as well")
    parser.add_argument("--revision", default="", help="the model's commit or digest; default: look it up")
    parser.add_argument("--resolve-only", action="store_true", help="look the revision up, and download nothing")
    parser.add_argument("--compiled", type=_folder_name, metavar="KEY", help="the name of a folder for compile caches")
    parser.add_argument("--engine-revision", type=_folder_name, help="the one for which a compile cache is copied")
    args = parser.parse_args()
    if bool(args.path) != bool(args.files):
        parser.error("--path and --files need each other")
    stall_seconds = _seconds(parser, STALL_VARIABLE, STALL_SECONDS)
    peer_seconds = _seconds(parser, PEER_VARIABLE, PEER_SECONDS)
    pod_uid = os.environ.get(POD_VARIABLE, "")
    peers_due = time.time() + peer_seconds if pod_uid else 0

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    os.umask(0o022)
    namespace = Namespace(args.namespace_uid, args.namespace_created) if args.namespace_uid else None
    settings = CacheSettings(
        args.cache, args.namespace, namespace, args.max_bytes, stall_seconds, peer_seconds, peers_due
    )
    model = Source(args.path, args.files, args.revision, args.layout, tuple(args.named)) if args.path else None
    holdings = HeldSources(settings, model, args.compiled, args.resolve_only, args.engine_revision)
    holdings.start()  # First, so that on a cache hit the first answer is already Ready.
    try:
        serve(holdings, args.port, os.environ.get(TOKEN_VARIABLE, ""), pod_uid)
    except OSError as error:
        sys.exit(f"The weights container cannot listen on port {args.port}: {error}")
    holdings.keep()


def _seconds(parser: argparse.ArgumentParser, variable: str, default: str) -> int:
    text = os.environ.get(variable, default).strip()
    if not re.fullmatch(r"[1-9][0-9]*", text):
        parser.error(f"{variable}: must be a whole number of seconds above 0")
    return int(text)


def _folder_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9._]*", text):
        raise argparse.ArgumentTypeError("must be letters, digits, dashes, dots and underscores")
    return text


def _remote_path(text: str) -> str:
    try:
        locate(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return text


if __name__ == "__main__":
    main()
