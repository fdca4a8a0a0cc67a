import pytest
import yaml
from typer.testing import CliRunner

from workerpool.cli.app import app

POOL = """\
apiVersion: workerpool.dev/v1alpha1
kind: WorkerPool
metadata: {name: p}
spec:
  workers:
    - {name: w, image: i, args: [é, 2026-01-01], ports: [{name: http, count: 8}]}
"""
HUGE = "spec.workers[0].env: with what it inherits, each pod would take over 2048 KiB, and the limit is 1536 KiB"
BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(30))


def render(data, *flags):
    result = CliRunner().invoke(app, ["render", "-", *flags], input=data, catch_exceptions=False)
    return result.exit_code, result.stderr if result.exit_code else result.stdout


def test_it_prints_the_objects_as_a_yaml_stream():
    code, text = render(POOL, "-n", "ns", "--port-range", "21000-21099")
    budget, pod = yaml.safe_load_all(text)
    assert (code, budget["kind"], pod["metadata"]["namespace"]) == (0, "PodDisruptionBudget", "ns")
    assert pod["spec"]["containers"][0]["args"] == ["é", "2026-01-01"]
    assert pod["spec"]["containers"][0]["ports"][0]["hostPort"] == 21000


@pytest.mark.parametrize(
    "saved",
    [
        POOL.encode("utf-8-sig"),
        POOL.encode("utf-16"),
        POOL.replace("\n", "\r\n"),
        f"# a comment\n---\n---\nkind: Secret\n---\n{POOL}---\n- a list\n",
        yaml.safe_dump({"kind": "List", "items": [yaml.load(POOL, yaml.BaseLoader) | {"status": {}}]}).replace(
            "'8'", "8"
        ),
    ],
    ids=["BOM", "UTF-16", "CRLF", "several documents", "from kubectl"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    assert render(saved) == render(POOL)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "holds no WorkerPool"),
        ("a: [", "line 2: is not valid YAML"),
        (b"\xff\x00\xfe", "line 1: is not UTF-8"),
        (POOL + "spec: {}\n", "line 7: is not valid YAML: spec is given twice"),
        (POOL.replace("name: p}", "name: P}"), "metadata.name: must be"),
        (POOL.replace("v1alpha1", "v1"), "apiVersion: must be workerpool.dev/v1alpha1"),
        (f"{POOL}---\n{POOL.replace('WorkerPool', 'Workerpool')}", "kind: must be WorkerPool"),
        (POOL.replace("name: w", "name: W_1"), "spec.workers[0].name: must be lower-case letters, digits and dashes"),
        (POOL.replace("kind: ", "kind:\xa0"), "the file has no-break spaces"),
        (POOL.replace("count: 8", "count: 2001"), "spec.workers[0]: each worker needs 2001 consecutive ports"),
        (POOL.replace("é", "!!int x"), "line 6: is not valid YAML: the value is no int"),
        (POOL.replace("é", "!!int ''"), "line 6: is not valid YAML: the value is no int"),
        (POOL.replace("é", "!!timestamp [a]"), "line 6: is not valid YAML: expected a scalar node"),
        (POOL.replace("é", "!!bool x"), "line 6: is not valid YAML: the value is no bool"),
        (POOL.replace("é", "!!map x"), "line 6: is not valid YAML: the value is no map"),
        (POOL.replace("é", ".nan"), "Kubernetes has no number nan; put it in quotes"),
        (POOL.replace("image: i", f"image: i, replicas: 100, env: [{{name: V, value: {'x' * (2 << 20)}}}]"), HUGE),
        (POOL.replace("é", "1e-6"), "spec.workers[0].args[0]: must be a string; put it in quotes"),
        (f"```yaml\n{POOL}```\n", "remove the lines of ```"),
        ('// a pool\n{"a": 1,\n "b": 2}', "JSON has no comments"),
        (POOL.replace("count: 8", "count: '8'"), "ports[0].count: must be a valid integer, without quotes"),
        (POOL.replace("name: http", "name: HTTP"), "ports[0].name: must be lower-case letters"),
        (POOL.encode("cp1252"), "line 6: is not UTF-8"),
        ('{"a": 1, "a": 2}', "a is given twice"),
        (r'{"a": "\ud83d"}', "half of a surrogate pair"),
        ('{"a": ' * 65 + "1" + "}" * 65, "64 levels"),
        ('{"a": ' * 100_000, "64 levels"),
        (POOL.replace("  workers", "\tworkers"), "indent with spaces and not tabs"),
        (BOMB, "expands to more than the limit"),
        ("&a [*a]", "expands to more than the limit"),
        ("[" * 65 + "]" * 65, "64 levels"),
        ("[" * 100_000, "nesting"),
        ("#" * (9 << 20), "larger than the limit of 8 MiB"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_bad_input_gets_one_clear_line(data, message):
    code, text = render(data)
    assert (code, text.count("\n")) == (1, 1)
    assert message in text


def test_the_errors_of_all_pools_come_at_once():
    first, second = (
        POOL.replace("image: i", "imagee: i"),
        POOL.replace("{name: p}", "{name: q}").replace("é", "$(ports.x)"),
    )
    code, text = render(f"{first}---\n{second}")
    assert (code, [line.split(": ")[1:3] for line in text.splitlines()]) == (
        1,
        [["WorkerPool p", "spec.workers[0].imagee"], ["WorkerPool q", "spec.workers[0].args[0]"]],
    )


def test_default_images_come_from_the_mirror():
    pool = POOL + "  models: [{name: m, path: org/m, runtime: vllm, engines: [{name: e, gpus: 1}]}]\n"
    assert "image: m.example/vllm/vllm-openai:v" in render(pool, "--image-mirror=m.example")[1]
    code, text = render(pool, "--image-mirror=https://m.example")
    assert (code, "must be a registry" in text) == (2, True)
