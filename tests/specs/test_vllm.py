import json

import pytest

from tests.specs.launches import PAIR, blueprint, cell, patience, refusal
from workerpool.specs.runtimes.vllm import MANAGED


def run(worker, variable, count):
    return set(range(int(worker.env[variable]), int(worker.env[variable]) + count))


def test_one_engine_reads_like_the_documented_command_line():
    [engine] = cell(blueprint("vllm", {"gpus": 2}, servedName="Org/Chat"))
    assert " ".join(engine.container["command"] + engine.args) == (
        "vllm serve org/weights --served-model-name Org/Chat --host 0.0.0.0 --port 20000 --tensor-parallel-size 2 "
        "--shutdown-timeout 120 --enable-server-load-tracking --enable-prompt-tokens-details --enable-log-requests"
    )
    assert engine.env["VLLM_HOST_IP"] == "$(WORKERPOOL_HOST)"


def test_requests_are_not_logged_where_the_log_level_could_add_their_prompts():
    [engine] = cell(blueprint("vllm", env=[{"name": "VLLM_LOGGING_LEVEL", "value": "DEBUG"}]))
    assert "--enable-log-requests" not in engine.args


def test_prefill_and_decode_on_one_node_get_disjoint_windows_and_side_channels():
    planned = blueprint("vllm", engines=[engine | {"gpus": 4} for engine in PAIR])
    [prefill] = cell(planned, "m-p")
    [decode] = cell(planned, "m-d", start=max(prefill.held) + 1)
    used = []
    for engine in (prefill, decode):
        own = [
            *run(engine, "VLLM_PORT", 16),
            *run(engine, "VLLM_NIXL_SIDE_CHANNEL_PORT", 4),
            int(engine.flag("--port")),
        ]
        assert set(own) <= engine.held
        assert engine.env["VLLM_NIXL_SIDE_CHANNEL_HOST"] == "$(WORKERPOOL_HOST)"
        used += own
    assert len(used) == len(set(used))


@pytest.mark.parametrize(
    "engine",
    [{"nodes": 2}, {"args": ["-dp", "2"]}, {"args": ["--data_parallel_size=2"]}, {"args": ["-dp", "$(REPLICAS)"]}],
)
def test_with_data_parallelism_or_several_nodes_there_is_no_window(engine):
    assert not any("VLLM_PORT" in member.env for member in cell(blueprint("vllm", {"gpus": 2} | engine)))


def test_followers_run_headless_and_meet_at_the_leaders_ports():
    leader, follower = cell(blueprint("vllm", {"gpus": 8, "nodes": 2, "args": ["--data-parallel-size", "4"]}))
    assert ("--headless" in leader.args, "--headless" in follower.args) == (False, True)
    assert (leader.flag("--node-rank"), follower.flag("--node-rank"), follower.flag("--nnodes")) == ("0", "1", "2")
    assert leader.flag("--master-addr") == follower.flag("--master-addr") == "attempt.chat-m-e-pods.ns.svc"
    for flag in ("--master-port", "--data-parallel-rpc-port"):
        assert leader.flag(flag) == follower.flag(flag)
        assert int(leader.flag(flag)) in leader.held


def test_the_leader_may_load_for_over_half_an_hour_and_a_follower_is_never_probed():
    leader, follower = cell(blueprint("vllm", {"nodes": 2}))
    assert patience(leader.container["startupProbe"]) > 30 * 60
    assert not [key for key in follower.container if key.endswith("Probe")]


def test_a_follower_that_is_stopped_waits_for_its_leaders_requests():
    leader, follower = cell(blueprint("vllm", {"nodes": 2}))
    *_, host, port, gauges, path = follower.container["lifecycle"]["preStop"]["exec"]["command"]
    assert (host, port) == (leader.flag("--master-addr"), leader.flag("--port"))
    assert "vllm:num_requests_running" in gauges
    assert path == "/metrics"


@pytest.mark.parametrize(
    ("args", "ours"),
    [
        (["--enable-expert-parallel"], "16"),
        (["--data-parallel-size", "4"], "4"),
        (["-dp", "2", "-pp", "2"], "4"),
        (["--data-parallel-size-local", "2"], "16"),
        (["--data-parallel-size", "16"], None),
        (["-tp", "8", "-pp", "2"], None),
        (["--tensor_parallel_size=8"], None),
        (["--tensor-parallel", "8"], None),
    ],
)
def test_tensor_parallelism_takes_the_gpus_that_args_leave(args, ours):
    leader, _ = cell(blueprint("vllm", {"gpus": 8, "nodes": 2, "args": args}))
    assert leader.flag("--tensor-parallel-size") == ours


@pytest.mark.parametrize(
    ("engine", "ranks"), [({"gpus": 8, "nodes": 2, "args": ["-dp", "16"]}, 16), ({"args": ["-dp", "2", "-tp", "3"]}, 6)]
)
def test_the_side_channel_of_every_rank_lies_in_the_block_of_every_member(engine, ranks):
    for member in cell(blueprint("vllm", engines=[role | engine for role in PAIR]), "m-p"):
        channels = run(member, "VLLM_NIXL_SIDE_CHANNEL_PORT", ranks)
        assert channels <= member.held
        assert not channels & {int(member.flag("--port")), int(member.flag("--data-parallel-rpc-port"))}


@pytest.mark.parametrize(
    ("given", "connector", "variable"),
    [
        ({}, "NixlConnector", "VLLM_NIXL_SIDE_CHANNEL_PORT"),
        ({"kvTransfer": "mooncake"}, "MooncakeConnector", "VLLM_MOONCAKE_BOOTSTRAP_PORT"),
    ],
)
def test_the_roles_become_a_connector_with_its_port_in_the_block(given, connector, variable):
    planned = blueprint("vllm", engines=PAIR, **given)
    for group, role in (("m-p", "kv_producer"), ("m-d", "kv_consumer")):
        [engine] = cell(planned, group)
        assert json.loads(engine.flag("--kv-transfer-config")) == {"kv_connector": connector, "kv_role": role}
        assert int(engine.env[variable]) in engine.held


def test_a_connector_of_the_users_replaces_ours_and_still_gets_its_port():
    config = '{"kv_connector": "NixlConnector", "kv_role": "kv_both"}'
    for planned, group in [
        (blueprint("vllm", args=["--kv-transfer-config", config]), "m-e"),
        (blueprint("vllm", args=["--kv-transfer-config", config], engines=PAIR), "m-p"),
    ]:
        [engine] = cell(planned, group)
        assert engine.flag("--kv-transfer-config") == config
        assert int(engine.env["VLLM_NIXL_SIDE_CHANNEL_PORT"]) in engine.held


def test_a_dotted_key_of_the_users_adds_to_our_connector():
    [engine] = cell(blueprint("vllm", args=["--kv-transfer-config.kv_buffer_device=cpu"], engines=PAIR), "m-p")
    assert [arg.removeprefix("--kv-transfer-config") for arg in engine.args if "kv-transfer" in arg] == [
        ".kv_connector=NixlConnector",
        ".kv_role=kv_producer",
        ".kv_buffer_device=cpu",
    ]


@pytest.mark.parametrize(
    ("engine", "seconds"), [({"rollout": {"drainSeconds": 45}}, "45"), ({"args": ["--shutdown-timeout", "7"]}, "7")]
)
def test_requests_in_flight_get_the_drain_time_after_sigterm(engine, seconds):
    [worker] = cell(blueprint("vllm", engine))
    assert worker.flag("--shutdown-timeout") == seconds


def test_an_engine_without_statistics_names_no_gauges_to_drain_by():
    assert "vllm:num_requests_running" in blueprint("vllm").groups["m-e"].program.load_metrics
    assert not blueprint("vllm", args=["--disable-log-stats"]).groups["m-e"].program.load_metrics


def test_a_command_replaces_the_launcher_and_keeps_the_flags():
    [plain], [wrapped] = cell(blueprint("vllm")), cell(blueprint("vllm", {"command": ["/opt/vllm", "serve"]}))
    assert (wrapped.container["command"], wrapped.args) == (["/opt/vllm", "serve"], plain.args)


@pytest.mark.parametrize("flag", MANAGED.flags)
def test_a_managed_flag_is_refused_in_either_form(flag):
    assert refusal("vllm", {"args": [flag, "1"]}).startswith(f"spec.models[0].engines[0].args: {flag} is set by")
    assert refusal("vllm", args=[f"{flag}=1"]).startswith(f"spec.models[0].args: {flag} is set by")


@pytest.mark.parametrize("variable", MANAGED.env)
def test_a_managed_variable_is_refused(variable):
    assert refusal("vllm", env=[{"name": variable, "value": "1"}]).startswith(f"spec.models[0].env: {variable} is set")


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--port=8000"], "to fix the number use ports: [{name: http, port: 8000}]"),
        (["--por", "8000"], "--por is short for --port"),
        (["--master_port", "1"], "--master-port is set by the operator; to fix the number use ports: [{name: master"),
        (["--data_parallel_rpc=1"], "short for --data-parallel-rpc-port"),
        (["--kv-events-config", '{"enable_kv_cache_events": true}'], "$(ports.kv-events)"),
    ],
)
def test_other_spellings_of_a_port_are_refused_with_the_fix(args, said):
    assert said in refusal("vllm", {"args": args})


def test_a_flag_that_headless_followers_die_of_is_refused_only_where_there_are_followers():
    args = ["--api-server-count", "4"]
    assert "--api-server-count also reaches the followers" in refusal("vllm", {"nodes": 2, "args": args})
    assert cell(blueprint("vllm", {"args": args}))[0].flag("--api-server-count") == "4"
