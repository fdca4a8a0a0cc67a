"""Every layout's command, and every example's, through the real argument parsers of SGLang and vLLM."""

import itertools
import json
import math
import subprocess
from pathlib import Path

import pytest
import yaml

from testbed.artifacts import real_engines
from testbed.paths import CHECKOUT
from tests.specs.launches import POOL, blueprint, cell
from workerpool.api.pool import parse_spec
from workerpool.plan.checks import worker_specs
from workerpool.specs import weights
from workerpool.specs.runtimes import RUNTIMES, sglang

ENVIRONMENTS = {"sglang": real_engines.sglang, "vllm": real_engines.vllm}
ARGS = {
    "sglang": [
        [],
        ["--attn-dp-size", "4"],
        ["--pp-size", "2"],
        ["--tp", "2", "--pp-size", "2"],
        [sglang.SEEDS_WEIGHTS],
    ],
    "vllm": [[], ["-dp", "2"], ["-dp", "4"], ["-pp", "2"], ["--kv-transfer-config.kv_buffer_device=cpu"]],
}
# The parsers' names for the kinds of parallelism that take GPUs of their own.
FIELDS = {
    "sglang": ("tp_size", "pp_size"),
    "vllm": ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"),
}
MODES = {"regular": ("null", ""), "prefill": ("prefill", "kv_producer"), "decode": ("decode", "kv_consumer")}
NOT_MANAGED = {
    "sglang": {
        *("--grpc-port", "--gated-launch-port", "--encoder-bootstrap-port"),  # these must come from `ports`
        "--remote-instance-weight-loader-seed-instance-service-port",  # these are another engine's
        "--remote-instance-weight-loader-send-weights-group-ports",
    },
    "vllm": {"--grpc-port", "--data-parallel-supervisor-port"},  # the second only with a flag that is refused
}
UNKNOWN_FLAG = ["--no-such-flag"]


def layouts(runtime):
    for nodes, args, transfer in itertools.product((1, 2), ARGS[runtime], (None, "nixl", "mooncake")):
        roles = ("prefill", "decode") if transfer else ("regular",)
        engines = [{"name": role, "role": role, "gpus": 4 // nodes, "nodes": nodes} for role in roles]
        yield blueprint(runtime, engines=engines, args=args, kvTransfer=transfer)
    yield blueprint(runtime, {"gpus": 2, "nodes": 2}, adapters=[], maxAdapterRank=100)


def examples():
    for path in (CHECKOUT / "examples").glob("*.yaml"):
        for document in yaml.safe_load_all(path.read_text()):
            if document and document["kind"] == "WorkerPool":
                yield worker_specs(POOL, parse_spec(document["spec"]))


def workers(runtime):
    for planned in (*layouts(runtime), *examples()):
        for model in (model for model in planned.spec.models if model.runtime == runtime):
            for group in planned.engines(model.name):
                yield from ((model, group, rank, worker) for rank, worker in enumerate(cell(planned, group.name)))


@pytest.fixture(scope="module", params=ENVIRONMENTS)
def report(request, tmp_path_factory):
    runtime, folder = request.param, tmp_path_factory.mktemp("parsers")
    launched = list(workers(runtime))
    commands = [worker.args for *_, worker in launched]
    (folder / "in").write_text(json.dumps([*commands, commands[0] + UNKNOWN_FLAG]))
    script = Path(__file__).with_name("parse_commands.py")
    subprocess.run([ENVIRONMENTS[runtime]() / "bin" / "python", script, runtime, "in", "out"], cwd=folder, check=True)
    return json.loads((folder / "out").read_text()) | {"runtime": runtime, "launched": launched}


def test_the_parser_accepts_every_command_and_reads_it_as_meant(report):
    *results, unknown = report["parsed"]
    assert UNKNOWN_FLAG[0] in unknown["error"]
    for (model, group, rank, worker), parsed in zip(report["launched"], results, strict=True):
        assert "error" not in parsed, worker.args
        assert parsed["port"] in worker.held
        assert (parsed["nnodes"], parsed["node_rank"]) == (group.cell_size, rank)
        assert math.prod(parsed[field] for field in FIELDS[model.runtime]) == group.gpus * group.cell_size
        path = weights.as_mounted(model).path
        if model.runtime == "sglang":
            assert (parsed["model_path"], parsed["disaggregation_mode"]) == (path, MODES[group.role][0])
        else:
            assert (parsed["model_tag"], parsed["headless"]) == (path, rank > 0)
            assert MODES[group.role][1] in (parsed["kv_transfer_config"] or "")
    print(f"{report['runtime']}: {len(results)} commands")


def test_a_managed_flag_is_a_real_one_and_all_its_aliases_are_managed(report):
    managed = RUNTIMES[report["runtime"]].managed.flags.keys()
    aliases = {name for names in report["spellings"] if managed & set(names) for name in names}
    assert {name for name in aliases if not name.startswith("--no-")} == managed


def test_no_real_flag_is_mistaken_for_an_abbreviation_of_a_managed_one(report):
    managed = RUNTIMES[report["runtime"]].managed.flags.keys()
    free = {name for names in report["spellings"] for name in names if name.startswith("--")} - managed
    assert not {name for name in free for whole in managed if whole.startswith(name)}


def test_every_flag_that_names_a_port_is_managed_or_known_not_to_collide(report):
    managed = RUNTIMES[report["runtime"]].managed.flags.keys()
    ports = {name for names in report["spellings"] for name in names if name.endswith(("-port", "-ports"))}
    assert ports - managed == NOT_MANAGED[report["runtime"]]
