"""The parts of copying between nodes that need no process."""

import io
import itertools
import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.weights.containers import contents
from workerpool.weights import eviction, spans
from workerpool.weights.cache import CacheEntry
from workerpool.weights.fetch.election import next_claim
from workerpool.weights.peers import archive, machine
from workerpool.weights.peers.compiled import _add_folders
from workerpool.weights.peers.offer import Claim

SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)))


def points(of):
    return {point for start, end in of for point in range(start, end)}


@given(SPANS, SPANS)
def test_spans_behave_as_sets(first, second):
    joined = spans.joined(first)
    assert (points(joined), spans.size(joined)) == (points(first), len(points(first)))
    assert points(spans.without(joined, second)) == points(first) - points(second)
    assert points(spans.common(joined, second)) == points(first) & points(second)
    assert spans.joined(spans.pieces(joined, 4)) == joined


@given(st.permutations("abc"), st.booleans(), st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), max_size=60))
def test_two_nodes_never_read_the_source_together_even_if_only_one_has_been_told_of_the_other(ranks, mutual, steps):
    """A step is one node's look at another, or with 3 its decision from what it last saw."""
    claims = [Claim(rank=rank) for rank in ranks]
    known = [[1, 2], [0, 2], [0, 1]] if mutual else [[], [0], [0, 1]]
    seen, asked = [{} for _ in claims], [set() for _ in claims]
    # Where only the later knows of the earlier, the earlier was told first, and so has claimed before.
    if not mutual:
        claims[0] = next_claim(claims[0], [], 0, False)
    fair = 6 * list(itertools.product(range(3), range(4)))

    for node, other in [*steps, *fair]:
        if other in known[node]:
            seen[node][other] = claims[other]
            asked[node].add(other)
        elif other == 3:
            rivals = list(seen[node].values())
            highest = max((rival.term for rival in rivals), default=0)
            claim = next_claim(claims[node], rivals, highest, asked[node] == set(known[node]))
            if claim != claims[node]:
                claims[node], asked[node] = claim, set()
        assert sum(claim.role == "reading" for claim in claims) <= 1
    assert sum(claim.role == "reading" for claim in claims) == 1


def test_a_reader_gives_way_to_its_successor_and_not_the_other_way_round():
    old, new = Claim("reading", 1, "a"), Claim("reading", 2, "b")
    assert next_claim(old, [new], 2, True).role == "following"
    assert next_claim(new, [old], 2, True) == new


@pytest.fixture
def compiled(tmp_path):
    (tmp_path / "from/triton").mkdir(parents=True)
    (tmp_path / "from/triton/kernel").write_bytes(b"kernel")
    os.utime(tmp_path / "from/triton/kernel", (1000, 1000))
    return tmp_path / "from"


def receive(sent, folder, key="key"):
    return archive.receive(io.BytesIO(b"".join(sent)), key, folder, lambda _: None)


def test_a_compile_cache_arrives_with_its_times_and_only_with_its_signature(compiled, tmp_path):
    sent = []
    archive.send(compiled, "key", sent.append)
    assert receive(sent, tmp_path / "to") == 6
    assert (tmp_path / "to/triton/kernel").stat().st_mtime == 1000
    for number, (chunks, key) in enumerate([(sent[:-1], "key"), (sent[:1], "key"), (sent, "another key")]):
        with pytest.raises(ValueError, match="incomplete"):
            receive(chunks, tmp_path / str(number), key)


def test_a_compile_cache_that_is_written_to_meanwhile_is_not_signed(compiled, tmp_path):
    sent = []

    def write(chunk):
        sent.append(chunk)
        if chunk == b"kernel":
            (compiled / "late").write_bytes(b"late")

    with pytest.raises(OSError, match="changed"):
        archive.send(compiled, "key", write)
    with pytest.raises(ValueError, match="incomplete"):
        receive(sent, tmp_path / "to")


def test_nothing_is_added_below_a_folder_that_holds_files_on_either_side(tmp_path):
    theirs = ["top", "new/file", "v/new/file", "v/a/sub/file", "v/b/file", "v/b/sub/file"]
    ours = ["kept", "v/a/own", "v/b/other/own"]
    for side, names in (("theirs", theirs), ("ours", ours)):
        for name in names:
            (tmp_path / side / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / side / name).touch()
    _add_folders(tmp_path / "theirs", str(tmp_path / "ours"), None)
    assert contents(tmp_path / "ours").keys() == {*ours, "new/file", "v/new/file"}


@pytest.mark.parametrize("name", ["../outside", "/outside", "a//b"])
def test_a_name_in_a_compile_cache_does_not_lead_out_of_it(name, tmp_path):
    with pytest.raises(ValueError, match="not a plain path"):
        receive([json.dumps([[name, 1, 0, False]]).encode(), b"\nx"], tmp_path / "to")


def test_machines_differ_by_their_gpus_drivers_and_processors_and_by_nothing_else(tmp_path):
    def kind(name, gpu="0x2330", driver="580", flags="avx512", nic="0x1021", slot="1"):
        files = {"sys/module/nvidia/version": driver, "proc/cpuinfo": f"cpu MHz : {name}\nflags : {flags}"}
        for place, kind, device in ((slot, "0x030200", gpu), ("9", "0x020000", nic)):
            facts = {"class": kind, "vendor": "0x10de", "device": device}
            files |= {f"sys/bus/pci/devices/{place}/{fact}": text for fact, text in facts.items()}
        for path, text in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(text)
        return machine.kind(tmp_path / name)

    assert kind("a") == kind("b", nic="0x1017", slot="2")
    assert len({kind("a"), kind("c", gpu="0x20b0"), kind("d", driver="570"), kind("e", flags="avx2")}) == 4


def test_pruning_leaves_what_is_in_use_recent_or_not_ours(cache):
    def entry(namespace, name):
        made = CacheEntry(cache, namespace, "models", name)
        made.folder.mkdir(parents=True)
        (made.folder / "weights").write_bytes(b"12345")
        eviction.hold(made).close()
        os.utime(made.use_lock, (1000, 1000))
        return made

    def prune(*flags):
        command = [sys.executable, "-m", "workerpool.weights.inventory", f"--cache={cache}", "--prune=3600", *flags]
        return {each["name"][0]: each["removed"] for each in json.loads(subprocess.check_output(command))}

    unused, in_use, recent = (entry("team", letter * 32) for letter in "abc")
    of_other, oddly_named, never_locked = entry("other", "d" * 32), entry("team", "mine"), entry("team", "e" * 32)
    never_locked.use_lock.unlink()
    recent.use_lock.touch()
    entries = (unused, in_use, recent, of_other, oddly_named, never_locked)

    with eviction.hold(in_use):
        os.utime(in_use.use_lock, (1000, 1000))
        assert prune("--dry-run") == {"a": True, "b": False, "c": False, "d": True}
        assert all(each.folder.exists() for each in entries)
        assert prune("--of-namespace=team") == {"a": True, "b": False, "c": False}
    assert [each.folder.exists() for each in entries] == [False, True, True, True, True, True]
