"""Runs `python -m workerpool.weights` as a process, and makes up models for it."""

import contextlib
import json
import random
import socket
import subprocess
import urllib.error
import urllib.request

import msgspec

from testbed.cluster.daemon import Daemon
from testbed.waiting import wait_for
from workerpool.api.downloads import READY_PATH, STATE_PATH, TOKEN_VARIABLE, Download

TOKEN = "the-operators-token"
MIB = 2**20
PATIENCE = 120


def model(seed=0, size=MIB):
    return {
        "config.json": json.dumps({"seed": seed}).encode(),
        "model.safetensors": random.Random(seed).randbytes(size),
    }


def adapter(seed=0):
    return {"adapter_config.json": b"{}", "adapter_model.safetensors": random.Random(seed).randbytes(1000)}


def sharded(count=2):
    shards = {f"model-{n:05}-of-{count:05}.safetensors": bytes([n]) * 1000 for n in range(1, count + 1)}
    index = {"metadata": {}, "weight_map": {f"layers.{n}": name for n, name in enumerate(shards)}}
    return {"config.json": b"{}", "model.safetensors.index.json": json.dumps(index).encode(), **shards}


def mistral():
    """Both layouts, as Mistral publishes them."""
    return model() | {"consolidated.safetensors": b"Mistral's own", "params.json": b"{}", "tekken.json": b"{}"}


def without(files, *names):
    return {name: content for name, content in files.items() if name not in names}


def over(download):
    return download.state in ("Resolved", "Ready", "Failed")


def size(files):
    return sum(map(len, files.values()))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextlib.contextmanager
def own_disk(folder):
    """So that no test depends on how full the machine's disk is."""
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m,mode=755", "disk", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class Container(Daemon):
    def __init__(self, cache, namespace, flags, variables, log_folder, python):
        with socket.create_server(("", 0)) as free:
            self.port = free.getsockname()[1]
        self.root = cache / namespace
        command = [*python, "-m", "workerpool.weights", f"--cache={cache}", f"--namespace={namespace}"]
        variables = {TOKEN_VARIABLE: TOKEN, "AWS_EC2_METADATA_DISABLED": "true", "HOME": str(log_folder)} | variables
        super().__init__([*command, f"--port={self.port}", *flags], log_folder / f"{self.port}.log", variables)

    def call(self, method, path, body=None, token=TOKEN):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", body, headers, method=method)
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def ready(self):
        return self.call("GET", READY_PATH, token=None)[0] == 200

    def downloads(self):
        self.check()
        return msgspec.json.decode(self.call("GET", STATE_PATH)[1], type=list[Download])

    def put(self, *sources):
        return msgspec.json.decode(self.call("PUT", STATE_PATH, msgspec.json.encode(sources))[1], type=list[Download])

    def until(self, condition, index=0):
        """The download, once it is in that state or meets that condition."""

        def check():
            download = self.downloads()[index]
            assert download.state == condition if isinstance(condition, str) else condition(download), download
            return download

        return wait_for(check, "the download", PATIENCE)

    def folder(self, index=0, kind="models"):
        download = self.until("Ready", index)
        return self.root / kind / msgspec.structs.replace(download.source, revision=download.revision).entry
