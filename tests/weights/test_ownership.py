"""Whose a node's entries are, and who can read them."""

import os
import shutil
import subprocess
import time

import pytest

from testbed.artifacts import releases
from testbed.stores.hub import TOKEN
from testbed.waiting import wait_for
from tests.weights.containers import MIB, PATIENCE, adapter, contents, model, size
from workerpool.api.downloads import Source

PATH = "hf://acme/m"
LONG_AGO = 1_000_000_000
WITHOUT_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


@pytest.fixture
def private(hub):
    """The flag for a model that only a token can download."""
    return f"--revision={hub.publish('acme/m', model(), access='private')}"


def other_user_can(command, folder):
    """Below the cache's own folder, since the test's temporary folders are private in any case."""
    return not subprocess.run(["sh", "-c", command], cwd=folder, user=1234, group=1234, capture_output=True).returncode


def test_a_namespace_made_anew_inherits_neither_weights_nor_compiled_code(hub, start, private):
    with start(PATH, private, "--compiled=c", uid="first", created=LONG_AGO, env=hub.variables(TOKEN)) as first:
        assert contents(first.folder()) == model()
        (first.root / "compiled/c/kernel").write_text("code")
    assert contents(start(PATH, private, uid="first", created=LONG_AGO).folder()) == model()

    second = start(PATH, private, "--compiled=c", uid="second", created=LONG_AGO)
    assert second.until("Failed").reason == "WeightsNotFound"
    assert contents(second.root / "models") == contents(second.root / "compiled") == {}


def test_another_user_of_the_node_reaches_no_entry_but_can_use_one_that_is_mounted_for_it(hub, start, cache, private):
    with start(PATH, private, namespace="idle", env=hub.variables(TOKEN)) as idle:
        left_behind = idle.folder()
    assert other_user_can(f"cat {left_behind.relative_to(cache)}/config.json", cache)

    (cache / "not-ours/state").mkdir(parents=True)
    container = start(PATH, private, "--compiled=c", uid="u", env=hub.variables(TOKEN), wrapper=WITHOUT_CAPABILITIES)
    for folder in (container.folder(), container.root / "compiled/c", left_behind):
        assert not other_user_can(f"ls {folder.relative_to(cache)}", cache)
    assert other_user_can("ls not-ours/state", cache)
    assert other_user_can("cat config.json", container.folder())
    assert other_user_can("mkdir triton", container.root / "compiled/c")


@pytest.mark.parametrize("release", [None, "b1cb5e4"])
def test_entries_by_name_are_taken_over_where_they_are_and_only_once(hub, start, private, release):
    python = {"python": releases.command(release).with_name("python")} if release else {}
    earlier = start(PATH, private, "--compiled=c", env=hub.variables(TOKEN), **python)
    mounted = earlier.folder()
    (earlier.root / "compiled/c/kernel").write_text("code")

    heirs = [start(PATH, private, "--compiled=c", uid="first", created=LONG_AGO) for _ in range(2)]
    assert all(heir.folder().samefile(mounted) for heir in heirs)
    assert contents(heirs[0].root / "compiled/c") == {"kernel": b"code"}
    assert (hub.outflow.sent, earlier.root.stat().st_mode & 0o777) == (size(model()), 0o700)

    earlier.put(Source("hf://acme/lora", "adapter", hub.publish("acme/lora", adapter())))
    assert contents(earlier.folder(1, "adapters")) == adapter()
    assert start(PATH, private, uid="second", created=LONG_AGO).until("Failed").reason == "WeightsNotFound"


def test_entries_by_name_that_are_older_than_the_namespace_are_not_its_own(hub, start, private):
    with start(PATH, private, env=hub.variables(TOKEN)) as earlier:
        state = earlier.root / "state/models" / earlier.folder().name
    os.utime(state, (LONG_AGO, LONG_AGO))
    assert start(PATH, private, uid="u", created=int(time.time()) - 3600).until("Failed").reason == "WeightsNotFound"


def test_what_was_taken_over_counts_once_towards_the_limit_and_all_of_it_can_be_evicted(hub, start):
    def use(seed, **owner):
        commit = hub.publish(f"acme/m{seed}", model(seed))
        with start(f"hf://acme/m{seed}", f"--revision={commit}", f"--max-bytes={int(2.5 * MIB)}", **owner) as container:
            return container.folder()

    folders = [use(0), use(1, uid="first", created=LONG_AGO)]
    assert [folder.exists() for folder in folders] == [True, True]
    folders += [use(seed, uid="second") for seed in (2, 3)]
    folders.append(use(4, uid="third"))
    assert [folder.exists() for folder in folders] == [False, False, False, True, True]


def test_a_folder_that_was_taken_over_may_be_removed_by_hand(start):
    for owner in ({}, {"uid": "u", "created": LONG_AGO}):
        with start(None, "--compiled=c", **owner) as container:
            wait_for(container.ready, "the container", PATIENCE)
    assert container.root.is_symlink()
    shutil.rmtree(container.root.resolve())
    wait_for(start(None, "--compiled=c", uid="u", created=LONG_AGO).ready, "the next container", PATIENCE)
