"""Files are read and written as the real kubectl reads them."""

import json
import random
import subprocess

import pytest

from testbed import seed, tools
from tests.cli.test_render import POOL, render
from workerpool.cli import documents

HEAD = "apiVersion: workerpool.dev/v1alpha1\nkind: WorkerPool\nmetadata: {name: p}\nspec:\n"
AS_JSON = '{"apiVersion": "workerpool.dev/v1alpha1", "kind": "WorkerPool", "metadata": {"name": "p"}, "spec": %s}'
EMOJI = AS_JSON % r'["\ud83d\ude00", "a\/b"]'
SCALARS = [
    *("1e-6", "1E3", "2.0", "1.", "1.10", ".5", "+.5", "._5", ".5_0", "1_0.5", "09.5", "1e", "1e999", "1e21", "-0.0"),
    *("12:30", "1:2:3.5", "2026-01-01", "2026-01-01T00:00:00Z", "=", "<<", "~", "Null", "nULL", "", "NaN", "inf"),
    *("y", "Y", "n", "N", "yes", "yEs", "on", "OFF", "True", "t"),
    *("010", "08", "0o17", "0x1F", "0X1f", "-0x1f", "0x", "0b11", "1_000", "1__0", "_1", "1_", "+1", "0xe"),
    *("9223372036854775807", "9223372036854775808", "0xffffffffffffffffff", "1" * 400, "١٢"),
]


def by_kubectl(data, field="spec"):
    argv = [tools.path("kubectl"), "annotate", "--local", "--filename=-", "--output=json", "read=yes"]
    done = subprocess.run(argv, input=data, capture_output=True, env={"KUBECONFIG": "/dev/null"})
    assert done.returncode == 0, done.stderr
    return [body[field] for body in json.loads(b"[%s]" % done.stdout.replace(b"\n}\n{", b"},{"))]


def by_us(data, folder):
    (folder / "pool").write_bytes(data)
    return [pool["spec"] for pool in documents.read(str(folder / "pool"))]


def typed(value):
    """Tells true from 1. A number past 64 bits is a float to Kubernetes, however it is printed."""
    if isinstance(value, dict):
        return {key: typed(child) for key, child in value.items()}
    if isinstance(value, list):
        return [typed(child) for child in value]
    return repr(float(value) if isinstance(value, int) and abs(value) >= 1 << 63 else value)


def number_like_words():
    rng = random.Random(seed.current())
    words = ("".join(rng.choices("0011789..__+-eExXob:", k=rng.randint(1, 6))) for _ in range(3000))
    # The first two are YAML's own syntax. kubectl's parser takes a sign after 0b, which no person writes.
    return [word for word in words if word != "-" and not word.endswith(":") and not signed_binary(word)]


def signed_binary(word):
    return word.replace("_", "").startswith(("0b-", "0b+"))


def test_plain_scalars_get_the_same_types_and_values(tmp_path):
    words = [*SCALARS, *number_like_words()]
    data = (HEAD + "".join(f"- {word}\n" for word in words)).encode()
    [ours], [theirs] = by_us(data, tmp_path), by_kubectl(data)
    assert dict(zip(words, typed(ours), strict=True)) == dict(zip(words, typed(theirs), strict=True))


@pytest.mark.parametrize(
    "data",
    [
        EMOJI.encode(),
        EMOJI.encode("utf-8-sig"),
        EMOJI.encode("utf-16"),
        f"{EMOJI}\n{AS_JSON % '[1e3, 2.0, 1e-6]'}".encode(),
        f"{AS_JSON % '[1]'}\n---\n{AS_JSON % '[y,]'}".encode(),
        (AS_JSON % '{\n\t"a": "\x7f"\n}').encode(),
        f"{HEAD}  {{y: 1, 0x10: 2, 1.5: 3, 1e3: 4, 'n': 5}}".encode(),
        f"{HEAD}  [&a {{x: 1}}, {{x: 2, <<: *a}}, {{<<: *a, x: 2}}, {{<<: [*a, {{x: 3, z: 4}}]}}]".encode(),
        f"{HEAD}  [!!str 1, !!int '3', !!float 1, !!binary aGk=, !!timestamp 2026-01-01, 'y', \"1e-6\"]".encode(),
    ],
    ids=["emoji", "BOM", "UTF-16", "JSON stream", "JSON in YAML", "JSON with tabs", "keys", "merges", "tags"],
)
def test_a_file_gets_the_same_reading(data, tmp_path):
    assert typed(by_us(data, tmp_path)) == typed(by_kubectl(data))


def test_text_that_render_prints_is_still_text_to_kubectl():
    words = [*SCALARS, *number_like_words()[:150]]
    code, printed = render(POOL.replace("[é, 2026-01-01]", json.dumps(words)))
    assert code == 0, printed
    _, pod = by_kubectl(printed.encode())
    assert pod["containers"][0]["args"] == words
