import pytest

from tests.specs.launches import PAIR, blueprint, cell, refusal
from workerpool.api import names
from workerpool.api.record import Record
from workerpool.api.series import Samples
from workerpool.manifests.service import services


def record_of(worker):
    return Record.model_validate_json(worker.pod["metadata"]["annotations"][names.RECORD])


def test_one_engine_has_one_port_and_turns_its_metrics_on():
    [engine] = cell(blueprint("trtllm", {"gpus": 4, "args": ["--max_seq_len", "512"]}, servedName="small"))
    assert " ".join(engine.container["command"] + engine.args) == (
        "trtllm-serve serve org/weights --served_model_name small --host 0.0.0.0 --port 20000 --tp_size 4 "
        "--num_serve_frontends 1 --set=return_perf_metrics=true --set=enable_iter_perf_stats=true --max_seq_len 512"
    )
    assert engine.held == {20000}
    assert record_of(engine).metrics_path == "/prometheus/metrics"


def test_the_official_image_is_the_default_and_starts_it_from_bash():
    [engine] = cell(blueprint("trtllm", {"gpus": 1}, image=None))
    assert engine.container["image"].startswith("nvcr.io/nvidia/tensorrt-llm/release:")
    assert engine.container["command"][0] == "bash"
    assert engine.container["command"][-2:] == ["trtllm-serve", "serve"]


def test_its_service_selects_the_engines_by_default():
    planned = blueprint("trtllm")
    assert list(planned.groups) == ["m-e"]
    [service] = services(planned)
    assert service["spec"]["selector"][names.COMPONENT] == "engine"


@pytest.mark.parametrize(
    ("args", "ours"), [(["--pp_size", "2"], "4"), (["--cp_size=4"], "2"), (["--tensor_parallel_size", "2"], None)]
)
def test_tensor_parallelism_takes_the_gpus_that_args_leave(args, ours):
    [engine] = cell(blueprint("trtllm", {"gpus": 8}, args=args))
    assert engine.flag("--tp_size") == ours


@pytest.mark.parametrize(("args", "waits_for_running"), [([], False), (["--num_serve_frontends", "8"], True)])
def test_running_requests_are_left_to_sigterm_only_with_one_http_process(args, waits_for_running):
    [engine] = cell(blueprint("trtllm", args=args))
    assert engine.flag("--num_serve_frontends") == (args[1] if args else "1")
    assert ("trtllm_num_requests_running" in record_of(engine).load_metrics) == waits_for_running


@pytest.mark.parametrize(("running", "waiting", "unfinished"), [(0, 0, 0), (1, 0, 0), (0, 2, 2), (5, 2, 6)])
def test_the_request_whose_end_wrote_the_gauges_is_not_counted(running, waiting, unfinished):
    text = f'trtllm_num_requests_running{{pid="1"}} {running}\ntrtllm_num_requests_waiting{{pid="1"}} {waiting}\n'
    wanted = blueprint("trtllm").groups["m-e"].program.engine_api.metrics.unfinished
    assert Samples(text, wanted).total(wanted) == unfinished


def test_it_can_be_autoscaled_up_to_its_batch_size():
    planned = blueprint("trtllm", {"autoscale": {"max": 4}}, args=["--max_batch_size", "64"])
    assert planned.groups["m-e"].program.engine_api.max_running == 64


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ({"engines": PAIR}, "engines[0].role: no router here can pair"),
        ({"engine": {"nodes": 2}}, "engines[0].nodes: TensorRT-LLM spans nodes only under mpirun"),
        ({"adapters": []}, "adapters: TensorRT-LLM has no call that loads an adapter"),
        ({"router": {"kind": "sglang"}}, "router.kind: the sglang router adds fields"),
        ({"router": {"kind": "vllm"}}, "router.kind: the vllm router adds fields"),
        ({"router": {"policy": "random"}}, "router.policy: a TensorRT-LLM model has no router by default"),
        ({"args": ["--port=8000"]}, "args: --port is set by the operator"),
        ({"args": ["--served_model_name", "x"]}, "args: --served-model-name is set by the operator; use servedName"),
        ({"args": ["--set", "return_perf_metrics=false"]}, "args: return_perf_metrics is set by the operator"),
        ({"args": ["--grpc"]}, "args: with --grpc it serves no HTTP"),
    ],
)
def test_what_it_cannot_run_is_refused_with_the_field_and_the_fix(model, said):
    assert f"spec.models[0].{said}" in refusal("trtllm", **model)
