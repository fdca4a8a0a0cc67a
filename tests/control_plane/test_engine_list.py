"""The trainer's client against the API server, with the Role of examples/miles-grpo.yaml."""

import asyncio
import json
import queue
import runpy
import shutil
import socket
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
import yaml

from testbed.drivers.pools import Pool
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


@pytest.fixture
def provider(sim, account, monkeypatch):
    """examples/miles_engines.py, with plain values in the place of the few names that it imports from Miles."""
    miles = SimpleNamespace(
        compute_cell_id=lambda pool_id, cell_index: f"{pool_id}-{cell_index}",
        compute_worker_name=lambda pool_id, cell_index: f"{pool_id}-{cell_index}-0",
        cell_id_of_worker=lambda name: name.removesuffix("-0"),
        BaseWorkerProvider=object,
        CellInfo=SimpleNamespace,
        WorkerInfo=SimpleNamespace,
        HostAndPort=SimpleNamespace,
    )
    for module in ("naming", "worker_info", "worker_provider.base", "worker_spec"):
        monkeypatch.setitem(sys.modules, f"miles.utils.workers.{module}", miles)
    monkeypatch.setitem(sys.modules, "engine_list", SimpleNamespace(FromApiServer=lambda _: client(sim, account)))
    args = SimpleNamespace(workerpool_engines=NAME, workerpool_model="policy", sglang_api_key=None)
    return runpy.run_path(str(CHECKOUT / "examples" / "miles_engines.py"))["Provider"](args, capability=None)


def test_miles_provider_has_the_engines_of_a_failed_update_replaced(sim, account, provider):
    sim.add_nodes(1)
    sim.operator()
    model = {"name": "policy", "path": "/m", "runtime": "sglang", "image": "e:1", "router": {"kind": "none"}}
    model["engines"] = [{"name": "engine", "replicas": 2}]
    pool = Pool(sim, "grpo", models=[model], workers=[{"name": "trainer", "image": "t:1"}])
    pool.settled()
    source = client(sim, account)
    wait_for(lambda: sum(engine.takes_weights for engine in source.engines()) == 2, "the list")
    before, [first, second] = pool.uids(), source.engines()

    async def as_miles():
        """It calls `stop_cells` with the lock that `reconcile` takes. Returns what it is told of cell 0."""
        lock, told = asyncio.Lock(), asyncio.Queue()

        async def reconcile(cell_id, info):
            async with lock:
                if cell_id == "policy-engine-0":
                    told.put_nowait(info and info.workers_hash)

        await provider.init()
        stop = await provider.watch_cells(reconcile)
        hashes = {"policy-engine-0": first.incarnation, "policy-engine-1": "of an earlier engine"}
        async with lock:
            await provider.stop_cells(cell_ids=list(hashes), expected_workers_hashes=hashes)
        seen = [await told.get()]
        while seen[-1] in (first.incarnation, None):
            seen.append(await told.get())
        await stop()
        return list(dict.fromkeys(seen))

    old, gone, _ = asyncio.run(asyncio.wait_for(as_miles(), 120))
    assert (old, gone) == (first.incarnation, None)
    after = pool.uids()
    assert {name for name in before if before[name] != after[name]} == {first.pod}

    source.replace(first)
    assert "deletionTimestamp" not in sim.get("pods", first.pod)["metadata"]
    with pytest.raises(EngineListError, match="may not delete the pod grpo-trainer-0-0"):
        source.replace(replace(second, pod="grpo-trainer-0-0"))
