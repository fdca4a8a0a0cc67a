import json
import shutil
import subprocess
import sys

import pytest

from workerpool.trainer import engine_list
from workerpool.trainer.engine_list import EngineListError, FromApiServer, FromVolume, PoolEngine

ENTRY = {"model": "m", "group": "m-p", "cell": 3, "address": "10.0.0.1:20000", "role": "prefill", "gpus": 16}
ENTRY |= {"nodes": 2, "incarnation": "a", "ready": True, "outOfRouting": None, "bootstrapPort": 20001}


def mount(folder, **changes):
    (folder / "engines.json").write_text(json.dumps({"engines": [ENTRY | changes]}))
    return FromVolume(folder)


def test_a_field_of_a_later_release_is_ignored(tmp_path):
    [engine] = mount(tmp_path, zone="a").engines()
    assert engine == PoolEngine("m", "m-p", 3, "10.0.0.1:20000", "prefill", 16, 2, "a", True, None, 20001)
    assert engine.url == "http://10.0.0.1:20000"


@pytest.mark.parametrize(
    ("ready", "reason", "takes"),
    [
        (True, None, True),
        (True, "StaleWeights", True),
        (True, "AdaptersMissing", True),
        (True, "Draining", False),
        (True, "Hung", False),
        (False, None, False),
    ],
)
def test_an_update_goes_to_the_engines_that_answer_and_will_stay(tmp_path, ready, reason, takes):
    assert mount(tmp_path, ready=ready, outOfRouting=reason).engines()[0].takes_weights == takes


def test_a_watch_of_the_volume_reports_the_list_and_then_only_changes(tmp_path, monkeypatch):
    writes = iter("aabbc")
    monkeypatch.setattr(engine_list.time, "sleep", lambda _: mount(tmp_path, incarnation=next(writes)))
    watch = mount(tmp_path).watch()
    assert [next(watch)[0].incarnation for _ in range(3)] == ["a", "b", "c"]


@pytest.mark.parametrize("text", ["", "[]", '{"engines": [{"model": "m"}]}', '{"engines": 1}'])
def test_a_file_that_is_no_list_is_named(tmp_path, text):
    (tmp_path / "engines.json").write_text(text)
    with pytest.raises(EngineListError, match=r"engines\.json holds no list of engines"):
        FromVolume(tmp_path).engines()


def test_a_missing_mount_is_named(tmp_path):
    with pytest.raises(EngineListError, match="mount the ConfigMap"):
        FromVolume(tmp_path).engines()
    with pytest.raises(EngineListError, match="service account's token mounted"):
        FromApiServer("p-engines", server="127.0.0.1:1", service_account=tmp_path)


def test_a_copy_of_the_file_works_with_the_standard_library_alone(tmp_path):
    mount(tmp_path)
    shutil.copy(engine_list.__file__, tmp_path)
    script = "import engine_list; print(engine_list.FromVolume('.').engines()[0].cell)"
    assert subprocess.check_output([sys.executable, "-S", "-E", "-c", script], cwd=tmp_path, text=True) == "3\n"
