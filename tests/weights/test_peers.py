"""Nodes take a model from each other, and every copy ends right whatever a peer does."""

import contextlib
import itertools
import os
import socket
import urllib.error
import urllib.request

import pytest

from testbed.artifacts import releases
from testbed.stores.nodes import TOKEN, Node, introduce
from testbed.stores.store import Outflow
from testbed.waiting import wait_for
from tests.weights.containers import MIB, PATIENCE, contents, model, size
from tests.weights.test_bucket import pinned
from workerpool.api.downloads import Peer, Peers, peer_key
from workerpool.weights import listener
from workerpool.weights.peers import calls

pytestmark = pytest.mark.timeout(5 * PATIENCE)
PATH = "hf://acme/m"
FILES = model(size=12 * MIB) | {"empty.txt": b""}
PATIENT = {"WORKERPOOL_WEIGHTS_PEER_SECONDS": "100"}  # so that a busy machine does not pass for a slow peer
HASTY = {"WORKERPOOL_WEIGHTS_PEER_SECONDS": "3"}


@pytest.fixture
def node(cache, hub, tmp_path):
    """Starts a node that gets FILES from the hub, unless other flags are given."""
    of_hub = [f"--path={PATH}", f"--revision={hub.publish('acme/m', FILES)}"]
    numbers = itertools.count()
    with contextlib.ExitStack() as started:

        def node(*peers, flags=of_hub, more=(), env=PATIENT, folder=None, told=True):
            folder = folder or cache / str(next(numbers))
            new = Node(folder, [*flags, *more, "--files=safetensors"], hub.variables() | env, tmp_path)
            new.peers = Peers(peers, peers) if told else None
            started.callback(lambda: print(new.log()))
            return started.enter_context(new)

        node.flags = of_hub
        yield node


def until_done(node, least):
    def check():
        download = node.download()
        assert download.done_bytes >= least, download
        return download

    return wait_for(check, f"{least} bytes", PATIENCE)


def held(node):
    wait_for(node.is_ready, "the node", PATIENCE)
    return contents(node.model_folder())


def spoil(path):
    """As a failing disk does: between the samples, and with the modification time left alone."""
    was = path.stat()
    with path.open("r+b") as file:
        file.seek(100_000)
        file.write(b"wrong")
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))


def test_nodes_that_start_together_take_the_model_as_it_arrives_and_the_hub_sends_it_once(hub, node):
    hub.outflow.stop_at = 6 * MIB
    nodes = [node(told=False) for _ in range(4)]
    introduce(nodes)
    downloads = [until_done(each, 6 * MIB) for each in nodes]
    assert sorted(download.from_source for download in downloads) == [False, False, False, True]
    assert all(download.from_source or download.from_peers for download in downloads)

    hub.outflow.stop_at = None
    assert [held(each) for each in nodes] == [FILES] * 4
    assert hub.outflow.sent == size(FILES)


def test_one_file_comes_over_several_connections_and_each_resumes_where_it_stopped(hub, node):
    hub.outflow.stop_at, hub.outflow.bytes_per_second = 6 * MIB, 4 * MIB
    first = node()
    until_done(first, 6 * MIB)
    wait_for(lambda: sum(request.startswith("GET /cdn") for request in hub.requests) >= 3, "ranges", PATIENCE)

    follower = node(first.peer)
    until_done(follower, hub.outflow.sent)  # The first has then noted all that it has.
    follower.kill()
    first.kill()
    hub.requests.clear()
    again = node(folder=first.root.parent)
    wait_for(lambda: any(request.startswith("GET /cdn") for request in hub.requests), "new ranges", PATIENCE)
    hub.outflow.stop_at = None
    assert held(again) == FILES
    assert hub.outflow.sent < 1.05 * size(FILES)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.slow
def test_another_node_takes_over_from_the_one_that_reads_the_hub(hub, node, fault):
    hub.outflow.stop_at = 6 * MIB
    first = node(env=HASTY)
    until_done(first, 6 * MIB)
    others = [node(env=HASTY) for _ in range(2)]
    introduce([first, *others])
    for each in others:
        until_done(each, 6 * MIB)

    getattr(first, fault)()
    hub.outflow.stop_at = None
    assert [held(each) for each in others] == [FILES] * 2
    if fault == "freeze":
        first.thaw()
        assert held(first) == FILES


@pytest.mark.slow
def test_a_node_whose_way_to_the_hub_trickles_holds_nobody_up(hub, node):
    with type(hub)() as slow:
        slow.publish("acme/m", FILES)
        slow.outflow.bytes_per_second = 20_000  # The model would take over three minutes.
        first = node(env=PATIENT | slow.variables())
        until_done(first, 1000)
        second = node(env=HASTY)
        introduce([first, second])
        assert (held(second), held(first)) == (FILES, FILES)
        assert slow.outflow.sent < size(FILES) / 2


@pytest.mark.slow
def test_a_reader_whose_hub_goes_silent_takes_the_rest_from_the_node_that_finished(hub, node):
    with type(hub)() as silent:
        silent.publish("acme/m", FILES)
        silent.outflow.stop_at = 2 * MIB
        first = node(env=PATIENT | silent.variables())
        until_done(first, MIB)
        second = node(env=HASTY)
        introduce([first, second])
        assert (held(second), held(first)) == (FILES, FILES)
        assert "Next attempt" not in first.log()
        silent.outflow.stop_at = None


@pytest.mark.parametrize("fault", ["dies", "stalls", "trickles", "spoils"])
@pytest.mark.slow
def test_a_peer_that_fails_in_the_middle_costs_only_time(node, fault):
    first, outflow = node(), Outflow()
    held(first)
    outflow.stop_at = 4 * MIB
    second = node(first.behind(outflow), env=HASTY if fault in ("stalls", "trickles") else PATIENT)
    until_done(second, 3 * MIB)

    if fault == "dies":
        first.kill()
    outflow.corrupt = fault == "spoils"
    outflow.bytes_per_second = 20_000 if fault == "trickles" else None
    outflow.stop_at = 4 * MIB if fault == "stalls" else None
    assert held(second) == FILES
    assert ("did not pass its check" in second.log()) == (fault == "spoils")


@pytest.mark.slow
def test_while_the_hub_answers_429_a_rotten_peer_is_left_for_a_sound_one(hub, node):
    rotten = node()
    held(rotten)
    hub.refuses_with = 429
    sound = node(rotten.peer)
    assert held(sound) == FILES

    spoil(rotten.model_folder() / "model.safetensors")
    third = node(rotten.peer)
    wait_for(lambda: third.download().state == "Failed", "the failure", PATIENCE)
    assert not list(third.root.glob("models/*"))
    third.peers = Peers((rotten.peer, sound.peer))
    assert held(third) == FILES
    assert hub.outflow.sent == size(FILES)


@pytest.mark.slow
def test_what_an_earlier_release_cached_reaches_another_node_while_the_hub_is_down(hub, node, start, cache):
    with start(PATH, node.flags[1], python=releases.command("b1cb5e4").with_name("python")) as earlier:
        earlier.folder()
    down = PATIENT | {"HF_ENDPOINT": "http://127.0.0.1:1"}
    first = node(folder=cache, env=down)
    assert held(first) == FILES
    assert held(node(first.peer, env=down)) == FILES
    assert hub.outflow.sent == size(FILES)


@pytest.mark.xdist_group("s3")
@pytest.mark.slow
def test_a_peers_bytes_are_checked_even_if_the_bucket_gives_no_sums(s3, node):
    path = s3.publish("no-sums", FILES)
    flags = [f"--path={path}", pinned(s3, path)]
    env = PATIENT | s3.variables() | {"AWS_RESPONSE_CHECKSUM_VALIDATION": "when_required"}
    first = node(flags=flags, env=env)
    held(first)
    assert held(node(first.peer, flags=flags, env=env)) == FILES
    assert s3.outflow.sent < 1.1 * size(FILES)

    spoil(first.model_folder() / "model.safetensors")
    assert held(node(first.peer, flags=flags, env=env)) == FILES


def test_only_a_caller_with_the_pods_key_gets_a_byte_and_only_of_that_pods_model(node):
    first = node(more=["--compiled=c"])
    held(first)
    entry = first.model_folder().name
    (first.root / "models/other").mkdir()
    (first.root / "models/other/config.json").write_text("another pool's")

    def status(route, authorization, query=f"entry={entry}&name=config.json&start=0&end=2"):
        request = urllib.request.Request(
            f"{first.peer.url}/peer/{route}?{query}", None, {"Authorization": authorization}
        )
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                return response.status
        except urllib.error.HTTPError as error:
            return error.code

    right = calls.authorization(first.peer.key)
    assert [status(route, right) for route in ("offer", "listing", "file")] == [200] * 3
    for wrong in ("", f"Bearer {TOKEN}", calls.authorization(peer_key(TOKEN, "another pod")), calls.authorization("")):
        assert {status(route, wrong) for route in ("offer", "listing", "file", "machine", "compiled")} == {401}
    for query in (
        "entry=other&name=config.json&start=0&end=2",
        f"entry={entry}&name=../other/config.json&start=0&end=2",
        f"entry={entry}&name=config.json&start=0&end=99999",
        f"entry={entry}&name=config.json&start=x&end=2",
    ):
        assert status("file", right, query) == 404
    with pytest.raises(ValueError, match="401"):
        calls.read_signed(Peer(first.peer.url, "wrong"), calls.OFFER, 30, entry)

    with contextlib.ExitStack() as idle:
        for _ in range(3 * listener.CONNECTIONS):
            idle.enter_context(socket.create_connection(("127.0.0.1", first.port)))
        wait_for(first.is_ready, "an answer among idle connections", PATIENCE)
        assert len(os.listdir(f"/proc/{first.process.pid}/task")) < 2 * listener.CONNECTIONS


@pytest.mark.slow
def test_a_compile_cache_is_copied_whole_or_not_at_all_and_only_at_a_revisions_first_start(node):
    flags = ["--compiled=c", "--engine-revision=r"]
    first = node(more=flags)
    held(first)
    kernels = {"triton/a/kernel.so": os.urandom(MIB), "vllm/b/graph.py": b"graph"}
    for name, content in (kernels | {"triton/a/lock": b""}).items():
        (first.root / "compiled/c" / name).parent.mkdir(parents=True, exist_ok=True)
        (first.root / "compiled/c" / name).write_bytes(content)
    (first.root / "compiled/c/vllm/link").symlink_to(first.model_folder())

    def copied(each):
        wait_for(each.is_ready, "the node", PATIENCE)
        return contents(each.root / "compiled/c")

    spoiling = Outflow()
    spoiling.corrupt = True
    second = node(more=flags, told=False)
    second.peers = Peers((first.peer,), (first.behind(spoiling),))
    assert copied(second) == {}
    assert "incomplete or damaged" in second.log()

    (second.root / "compiled/c/vllm/b").mkdir(parents=True)
    (second.root / "compiled/c/vllm/b/own.py").write_bytes(b"own")
    second.kill()
    restarted = node(first.peer, more=flags, folder=second.root.parent)
    assert copied(restarted) == {"vllm/b/own.py": b"own"}
    next_revision = node(first.peer, more=["--compiled=c", "--engine-revision=s"], folder=second.root.parent)
    assert copied(next_revision) == {"vllm/b/own.py": b"own", "triton/a/kernel.so": kernels["triton/a/kernel.so"]}
