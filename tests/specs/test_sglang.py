import pytest

from tests.specs.launches import PAIR, blueprint, cell, patience, refusal
from workerpool.specs.runtimes.sglang import MANAGED, SEEDS_WEIGHTS


def test_one_engine_reads_like_the_documented_command_line():
    [engine] = cell(blueprint("sglang", {"gpus": 4}))
    assert " ".join(engine.container["command"] + engine.args) == (
        "python3 -m sglang.launch_server --model-path org/weights --served-model-name m --host 0.0.0.0 --port 20000 "
        "--nccl-port 20001 --tp-size 4 --nnodes 1 --node-rank 0 --dist-init-addr 127.0.0.1:20002 --enable-metrics "
        "--enable-cache-report"
    )
    assert engine.env["SGLANG_HOST_IP"] == "$(WORKERPOOL_HOST)"
    assert int(engine.env["SGLANG_TCP_STORE_PORT"]) in engine.held
    assert "SGLANG_PORT" not in engine.env


def test_the_nodes_of_an_engine_meet_at_the_leader_under_their_own_ranks():
    members = cell(blueprint("sglang", {"gpus": 8, "nodes": 3}))
    assert [member.flag("--node-rank") for member in members] == ["0", "1", "2"]
    agreed = {(m.flag("--nnodes"), m.flag("--tp-size"), m.flag("--dist-init-addr")) for m in members}
    assert agreed == {("3", "24", "attempt.chat-m-e-pods.ns.svc:20002")}


@pytest.mark.parametrize(
    ("args", "ours"),
    [
        ([], "16"),
        (["--ep-size", "16"], "16"),
        (["--attn-dp-size", "16"], "16"),
        (["--dp-size", "4", "--enable-dp-attention"], "16"),
        (["--pp-size", "2"], "8"),
        (["--pipeline-parallel-size=$(cell.size)"], "8"),
        (["--pp-size", "16"], None),
        (["--pp-size", "3"], None),
        (["--pp-size", "$(STAGES)"], None),
        (["--tp", "4", "--pp-size", "4"], None),
        (["--tp-size=4"], None),
        (["--tensor-parallel-size", "4"], None),
    ],
)
def test_tensor_parallelism_takes_the_gpus_that_args_leave(args, ours):
    leader, _ = cell(blueprint("sglang", {"gpus": 8, "nodes": 2, "args": args}))
    assert leader.flag("--tp-size") == ours


@pytest.mark.parametrize(
    ("nodes", "args", "ranks"),
    [(1, ["--attn-dp-size", "8"], 8), (4, ["--attn-dp-size=32"], 32), (2, ["--dp", "2", "--enable-dp-attention"], 2)],
)
def test_ports_that_attention_dp_derives_lie_in_the_block_of_every_member(nodes, args, ranks):
    for member in cell(blueprint("sglang", {"gpus": 8, "nodes": nodes, "args": args})):
        base = int(member.flag("--dist-init-addr").rpartition(":")[2])
        derived = {base + offset for offset in (*range(7 + ranks), 13)}
        others = {int(member.flag("--port")), int(member.flag("--nccl-port")), int(member.env["SGLANG_TCP_STORE_PORT"])}
        assert derived <= member.held
        assert not derived & others


@pytest.mark.parametrize(("given", "backend"), [({}, "mooncake"), ({"kvTransfer": "nixl"}, "nixl")])
def test_prefill_holds_a_bootstrap_port_and_both_roles_share_a_backend(given, backend):
    planned = blueprint("sglang", engines=[engine | {"nodes": 2} for engine in PAIR], **given)
    prefill, decode = cell(planned, "m-p"), cell(planned, "m-d")
    assert [m.flag("--disaggregation-mode") for m in prefill + decode] == ["prefill"] * 2 + ["decode"] * 2
    assert {m.flag("--disaggregation-transfer-backend") for m in prefill + decode} == {backend}
    [bootstrap] = {m.flag("--disaggregation-bootstrap-port") for m in prefill}
    assert int(bootstrap) in prefill[0].held
    assert decode[0].flag("--disaggregation-bootstrap-port") is None


@pytest.mark.parametrize("engine", [{"args": [SEEDS_WEIGHTS]}, {"ports": [{"name": "engine-info", "port": 7000}]}])
def test_the_engine_info_port_is_passed_once_it_is_asked_for(engine):
    [leader] = cell(blueprint("sglang", engine))
    assert int(leader.flag("--engine-info-bootstrap-port")) in leader.held


def test_leader_and_followers_may_load_for_over_half_an_hour_and_no_probe_generates_a_token():
    for member in cell(blueprint("sglang", {"nodes": 2})):
        assert patience(member.container["startupProbe"]) > 30 * 60
        assert member.container["livenessProbe"]["httpGet"] == {"path": "/health", "port": int(member.flag("--port"))}
        assert member.env["SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION"] == "false"


def test_an_engine_inherits_from_its_model_and_its_router_only_the_image():
    model = {"args": ["--a"], "env": [{"name": "X", "value": "model"}, {"name": "Y", "value": "model"}]}
    own = {"args": ["--b"], "env": [{"name": "Y", "value": "engine"}], "image": "engine:2"}
    planned = blueprint("sglang", own, **model)
    [engine], [router] = cell(planned), cell(planned, "m-router")
    assert (engine.args[-2:], engine.env["X"], engine.env["Y"]) == (["--a", "--b"], "model", "engine")
    assert (engine.container["image"], router.container["image"]) == ("engine:2", "engine:1")
    assert "--a" not in router.args and "X" not in router.env


def test_a_command_replaces_the_launcher_and_keeps_the_flags():
    [plain], [wrapped] = cell(blueprint("sglang")), cell(blueprint("sglang", {"command": ["sglang", "serve"]}))
    assert (wrapped.container["command"], wrapped.args) == (["sglang", "serve"], plain.args)


def test_the_served_name_and_the_path_reach_the_engine_as_written():
    [engine] = cell(blueprint("sglang", servedName="Org/Chat", path="/weights/$(HOME)"))
    assert (engine.flag("--served-model-name"), engine.flag("--model-path")) == ("Org/Chat", "/weights/$$(HOME)")


def test_a_pinned_port_reaches_the_flag_and_the_probes():
    [engine] = cell(blueprint("sglang", {"ports": [{"name": "http", "port": 8000}]}))
    assert (engine.flag("--port"), engine.container["readinessProbe"]["httpGet"]["port"]) == ("8000", 8000)


@pytest.mark.parametrize("flag", MANAGED.flags)
def test_a_managed_flag_is_refused_in_either_form(flag):
    assert refusal("sglang", {"args": [flag, "1"]}).startswith(f"spec.models[0].engines[0].args: {flag} is set by")
    assert refusal("sglang", args=[f"{flag}=1"]).startswith(f"spec.models[0].args: {flag} is set by")


@pytest.mark.parametrize(
    ("engine", "said"),
    [
        ({"args": ["--port", "8000"]}, "to fix the number use ports: [{name: http, port: 8000}]"),
        ({"args": ["--nccl-p=1"]}, "args: --nccl-p is short for --nccl-port, which is set by the operator; to fix"),
        ({"args": ["--dist-init", "a:1"]}, "--dist-init is short for --dist-init-addr"),
        ({"env": [{"name": "SGLANG_PORT", "value": "1"}]}, "env: SGLANG_PORT is set by the operator"),
        ({"args": ["--dp-size", "2"]}, "args: with --dp-size SGLang probes for free ports, which races; use replicas"),
        ({"args": ["--dp=2"]}, "use replicas"),
        ({"args": ["--data-parallel-size", "2"]}, "use replicas"),
        ({"args": ["--grpc-port", "9000"]}, "args: --grpc-port 9000 would collide"),
        ({"args": ["--kv-events-config", '{"publisher": "zmq"}']}, "$(ports.kv-events)"),
        ({"args": ["--kv-events-config", '{"endpoint": "tcp://*:5557"}']}, "$(ports.kv-events)"),
    ],
)
def test_what_would_race_for_a_port_is_refused_with_the_fix(engine, said):
    assert said in refusal("sglang", engine)


@pytest.mark.parametrize(
    "engine",
    [
        {"args": ["--dp-size", "1"]},
        {"args": ["--model-impl", "auto", "--dist-timeout", "60", "--random-seed", "-1"]},
        {"args": ["--grpc-port", "9000"], "network": "Pod"},
        {"args": ["--kv-events-config", '{"endpoint": "tcp://collector:5557"}']},
    ],
)
def test_what_cannot_collide_is_passed_on(engine):
    [worker] = cell(blueprint("sglang", engine))
    assert worker.args[-len(engine["args"]) :] == engine["args"]


def test_a_port_for_kv_events_comes_from_the_block():
    config = '{"endpoint": "tcp://*:$(ports.kv-events)"}'
    [engine] = cell(blueprint("sglang", {"args": ["--kv-events-config", config], "ports": [{"name": "kv-events"}]}))
    assert int(engine.flag("--kv-events-config").split(":")[-1].strip('"}')) in engine.held
