"""The trainer's client against the API server, with the Role of examples/miles-grpo.yaml."""

import json
import queue
import shutil
import socket
import threading

import pytest
import yaml

from testbed.paths import CHECKOUT
from testbed.waiting import wait_for
from workerpool.trainer import engine_list
from workerpool.trainer.engine_list import EngineListError, FromApiServer

NAME = "grpo-engines"
ENTRY = {"model": "policy", "group": "policy-engine", "cell": 0, "address": "10.0.0.1:20000", "role": "regular"}
ENTRY |= {"gpus": 1, "nodes": 1, "ready": True, "outOfRouting": None, "bootstrapPort": None}


@pytest.fixture
def account(sim, tmp_path):
    """The folder that the kubelet would mount."""
    for document in yaml.safe_load_all((CHECKOUT / "examples" / "miles-grpo.yaml").read_text()):
        if document["kind"] != "WorkerPool":
            sim.create(document)
    shutil.copy(sim.ca, tmp_path / "ca.crt")
    (tmp_path / "namespace").write_text(sim.namespace)
    (tmp_path / "token").write_text(sim.kubectl("create", "token", "default").stdout)
    question = "watch", f"configmap/{NAME}", f"--as=system:serviceaccount:{sim.namespace}:default"
    wait_for(lambda: sim.kubectl("auth", "can-i", *question), "the Role")
    return tmp_path


def client(sim, account, name=NAME):
    return FromApiServer(name, server=sim.server.removeprefix("https://"), service_account=account)


def publish(sim, incarnation, name=NAME):
    data = {"engines.json": json.dumps({"engines": [ENTRY | {"incarnation": incarnation}]})}
    sim.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})


def renew(account, token):
    (account / "next").write_text(token)
    (account / "next").replace(account / "token")


def following(source, last):
    """A function that returns the next incarnation that the watch reports. The watch ends at `last`."""
    seen = queue.Queue()

    def follow():
        for [engine] in source.watch():
            seen.put(engine.incarnation)
            if engine.incarnation == last:
                return

    threading.Thread(target=follow, daemon=True).start()
    return lambda: seen.get(timeout=60)


def test_a_watch_reports_each_change_once_and_outlasts_a_deleted_list_and_a_bad_token(
    sim, account, monkeypatch, caplog
):
    monkeypatch.setattr(engine_list, "WATCH_SECONDS", 1)
    reported = following(client(sim, account), last="fourth")
    publish(sim, "other", name="other-engines")
    publish(sim, "first")
    assert reported() == "first"
    publish(sim, "second")
    assert reported() == "second"
    sim.delete("configmap", NAME)
    publish(sim, "second")
    publish(sim, "third")
    assert reported() == "third"

    token = (account / "token").read_text()
    renew(account, "expired")
    wait_for(lambda: "answered 401" in caplog.text, "the watch to be refused")
    publish(sim, "fourth")
    sim.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "newer-than-any-config-map"}})
    renew(account, token)
    assert reported() == "fourth"


def test_what_cannot_be_read_says_why(sim, account):
    with pytest.raises(EngineListError, match=f"{NAME} in the namespace {sim.namespace} does not exist"):
        client(sim, account).engines()
    publish(sim, "other", name="other-engines")
    for read in (FromApiServer.engines, lambda source: next(source.watch())):
        with pytest.raises(EngineListError, match=r"may not read the ConfigMap other-engines .* bind a Role"):
            read(client(sim, account, "other-engines"))
    with socket.socket() as closed, pytest.raises(ConnectionRefusedError):
        closed.bind(("127.0.0.1", 0))
        FromApiServer(NAME, server=f"127.0.0.1:{closed.getsockname()[1]}", service_account=account).engines()
