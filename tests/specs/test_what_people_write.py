"""Fields copied from Deployments. The merged pod agrees with the generated one, or the refusal says what to write."""

import json

import pytest

from tests.specs.launches import PAIR, POOL, blueprint, cell, refusal
from workerpool.api.pool import parse_spec
from workerpool.plan.checks import worker_specs


def template(*others, **main):
    return {"podTemplate": {"spec": {"containers": [{"name": "worker", **main}, *others]}}}


def get(port, path="/x", **more):
    return {"httpGet": {"path": path, "port": port, **more}}


def run(script):
    return {"exec": {"command": ["sh", "-c", script]}}


def handler(probe):
    return probe and {key: value for key, value in probe.items() if isinstance(value, dict)}


SIDECAR = {"name": "side", "image": "s"}
API = [{"name": "api", "containerPort": 9000}]


@pytest.mark.parametrize(
    ("runtime", "written", "more", "expected"),
    [
        ("sglang", get(30000), {}, get(20000)),
        ("vllm", {"tcpSocket": {"port": 8000}}, {}, {"tcpSocket": {"port": 20000}}),
        ("llamacpp", get(8080), {}, get(20000)),
        ("vllm", get(9000, "/health"), {}, get(20000, "/health")),
        ("vllm", get(8000), {"args": ["--max-model-len", "8000"]}, get(20000)),
        ("vllm", get("vllm"), {}, get(20000)),
        ("sglang", run("curl localhost:30000/health"), {}, run("curl localhost:20000/health")),
        ("sglang", get("$(ports.http)"), {}, get(20000)),
        ("sglang", run("curl host:$(ports.nccl) $(date)"), {}, run("curl host:20001 $(date)")),
        # These are right as they are, or may be.
        ("sglang", get("http"), {}, get("http")),
        ("sglang", get(30000), {"ports": [{"name": "http", "port": 30000}]}, get(30000)),
        ("vllm", get(8000), {"ports": [{"name": "other", "port": 8000}]}, get(8000)),
        ("vllm", get(8000, host="10.0.0.1"), {}, get(8000, host="10.0.0.1")),
        ("vllm", get(9400, "/metrics"), {}, get(9400, "/metrics")),
        ("vllm", get(9000, "/health"), {"command": ["/start.sh"]}, get(9000, "/health")),
        ("sglang", get(9000, "/health"), {"args": ["--some-port=9000"]}, get(9000, "/health")),
    ],
)
def test_a_probe_reaches_the_port_that_the_engine_was_given(runtime, written, more, expected):
    [engine] = cell(blueprint(runtime, template(livenessProbe=written) | more))
    assert handler(engine.container["livenessProbe"]) == expected


@pytest.mark.parametrize(
    ("others", "probe", "port"),
    [
        ([], get("api"), 20000),
        ([], get(9000), 20000),
        ([SIDECAR], get(8000), 20000),
        ([SIDECAR], get(9000, "/health"), 9000),
        ([SIDECAR | {"args": ["--listen=:8000"]}], get(8000), 8000),
    ],
)
def test_a_probe_stays_on_a_port_that_a_sidecar_may_hold(others, probe, port):
    [engine] = cell(blueprint("vllm", template(*others, ports=API, readinessProbe=probe)))
    assert engine.container["readinessProbe"]["httpGet"]["port"] == port


def test_a_sidecar_is_told_the_ports():
    sidecar = SIDECAR | {
        "args": ["--to=$(ports.http)", "$$(ports.http)", "$(POD)"],
        "startupProbe": get("$(ports.http)"),
    }
    [engine] = cell(blueprint("vllm", template(sidecar)))
    expected = {"args": ["--to=20000", "$$(ports.http)", "$(POD)"], "startupProbe": get(20000)}
    assert engine.pod["spec"]["containers"][1] == SIDECAR | expected


@pytest.mark.parametrize(
    ("probe", "kept"),
    [
        (get("http"), False),
        (get(8000), False),
        ({"failureThreshold": 7200}, False),
        (run("curl localhost:$(ports.http)"), False),
        (run("nvidia-smi"), True),
        (get(9400), True),
    ],
)
def test_a_headless_follower_gets_no_probe_of_the_port_that_it_never_opens(probe, kept):
    leader, follower = cell(blueprint("vllm", {"nodes": 2, **template(startupProbe=probe)}))
    assert handler(leader.container["startupProbe"])
    assert ("startupProbe" in follower.container) == kept


@pytest.mark.parametrize(
    ("written", "on_follower"),
    [(get(30000, "/v1/models"), "/health"), (get("http", "/health_generate"), "/health_generate"), (get(9400), "/x")],
)
def test_an_sglang_follower_is_probed_on_a_path_that_it_answers(written, on_follower):
    engines = cell(blueprint("sglang", {"nodes": 2, **template(readinessProbe=written)}))
    paths = [engine.container["readinessProbe"]["httpGet"]["path"] for engine in engines]
    assert paths == [written["httpGet"]["path"], on_follower]


def test_a_hook_reaches_the_engines_port_and_only_on_a_worker_that_opens_it():
    hooks = {"postStart": run("until curl localhost:8000/health; do :; done"), "preStop": {"sleep": {"seconds": 9}}}
    leader, follower = cell(blueprint("vllm", {"nodes": 2, **template(lifecycle=hooks)}))
    assert leader.container["lifecycle"] == hooks | {"postStart": run("until curl localhost:20000/health; do :; done")}
    assert follower.container["lifecycle"] == {"preStop": hooks["preStop"]}


@pytest.mark.parametrize(
    ("port", "more", "kept"),
    [
        ({"name": "api"}, {}, False),
        ({"hostPort": 30000}, {}, True),
        ({}, {"ports": [{"name": "http", "port": 30000}]}, True),
        ({}, {"args": ["--some-port=30000"]}, True),
        ({}, {"network": "Pod"}, True),
    ],
)
def test_the_usual_port_is_not_held_on_the_node_if_nothing_listens_there(port, more, kept):
    [engine] = cell(blueprint("sglang", template(ports=[port | {"containerPort": 30000}]) | more))
    assert any(each["containerPort"] == 30000 for each in engine.container["ports"]) == kept


def test_ports_that_repeat_generated_names_give_way_to_them():
    ports = [
        {"name": name, "containerPort": n} for name, n in (("dashboard", 8265), ("client", 10001), ("serve", 8000))
    ]
    head = template(ports=ports, livenessProbe=get(8265), readinessProbe=get("serve"))
    [worker] = cell(worker_specs(POOL, parse_spec({"ray": {"image": "r", "head": head}})), "ray-head")
    named = [(port["name"], port["containerPort"]) for port in worker.container["ports"] if "name" in port]
    assert [each for each in named if each[0] in ("dashboard", "client", "serve")] == [
        ("dashboard", 20001),
        ("client", 20002),
        ("serve", 8000),
    ]
    assert [handler(worker.container[f"{kind}Probe"]) for kind in ("liveness", "readiness")] == [
        get(20001),
        get("serve"),
    ]


MODEL_PATH = {"env": [{"name": "MODEL_PATH", "value": "/m"}]}


@pytest.mark.parametrize("runtime", ["sglang", "vllm", "llamacpp"])
@pytest.mark.parametrize(
    ("path", "fields", "expected"),
    [
        ("$(MODEL_PATH)", MODEL_PATH, "$(MODEL_PATH)"),
        ("$(MODEL_PATH)/$(OTHER)/$x", template(**MODEL_PATH), "$(MODEL_PATH)/$$(OTHER)/$$x"),
        ("$(MODEL_PATH)", template(envFrom=[{"configMapRef": {"name": "c"}}]), "$(MODEL_PATH)"),
    ],
)
def test_a_variable_in_the_path_is_expanded_if_it_is_set(runtime, path, fields, expected):
    assert expected in cell(blueprint(runtime, path=path, **fields))[0].args


def test_the_session_server_finds_its_tokenizer_through_the_same_variable():
    [server] = cell(blueprint("sglang", path="$(MODEL_PATH)", sessionServer=MODEL_PATH, **MODEL_PATH), "m-session")
    assert json.loads(server.flag("--config-json"))["hf_checkpoint"] == "$(MODEL_PATH)"


def connector(name):
    return {"engines": PAIR, "args": ["--kv-transfer-config", json.dumps({"kv_connector": name, "kv_role": "kv_both"})]}


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (
            connector("MooncakeConnector"),
            "args: --kv-transfer-config chooses MooncakeConnector, but the router would be told nixl; "
            "set kvTransfer: mooncake on the model",
        ),
        (
            {"engines": PAIR, "kvTransfer": "mooncake", "args": ["--kv-transfer-config.kv_connector=NixlConnector"]},
            "args: --kv-transfer-config.kv-connector chooses NixlConnector",
        ),
        (
            {"engine": {"command": ["sh", "-c"], "args": ["vllm serve /m"]}},
            "engines[0].command: the shell would take the first generated argument for its script; remove command and "
            'put your flags in args, or write ["sh", "-c", "exec vllm serve \\"$@\\"", "--"]',
        ),
        ({"router": {"command": ["/bin/bash", "-lc"]}}, "router.command: the shell would take"),
        ({"engine": {"command": ["bash", "-e", "-c", "vllm serve /m"]}}, "engines[0].command: the script drops the"),
        ({"engine": {"command": ["sh", "-c", 'exec vllm serve "$@"']}}, "engines[0].command: the shell would take"),
        (
            {"podTemplate": {"spec": {"containers": [{"name": "vllm", "env": []}]}}},
            "podTemplate.spec.containers[0]: vllm would be one more container, and has no image; name it worker if",
        ),
        (
            {"podTemplate": {"spec": {"initContainers": [{"name": "get"}]}}},
            "podTemplate.spec.initContainers[0]: get would be one more container, and has no image; give it an image",
        ),
        (
            {"args": ["--enforce-eager", "--tensor-parallel-size 8"]},
            'args[1]: holds several words, and no shell will split them; write "--tensor-parallel-size", "8"',
        ),
        ({"engine": {"command": ["/venv/bin/vllm", "serve"], "args": ["-tp 8"]}}, "engines[0].args[0]: holds several"),
        ({"router": {"args": ["--log-level 'debug"]}}, "router.args[0]: holds several words"),
        ({"engine": {"command": ["vllm serve"]}}, "engines[0].command[0]: holds several words, and no shell will"),
        ({"engine": {"command": ["vllm", "serve", "org/m"]}}, "engines[0].command[2]: org/m would be a stray argument"),
        ({"engine": {"command": ["vllm"], "args": ["serve"]}}, "engines[0].command: the generated arguments would"),
        ({"args": ["org/m", "--dtype", "auto"]}, "args[0]: org/m would be a stray argument"),
        ({"engine": {"args": ["serve", "/m"]}}, "engines[0].args[0]: serve would be a stray argument"),
        (
            {"path": "${MODEL_PATH}/a", **MODEL_PATH},
            "engines[0]: no shell will expand ${MODEL_PATH} in the model's path; write $(MODEL_PATH)",
        ),
        (
            {"path": "$(MODEL_PATH)"},
            "engines[0].env: the model's path begins with $(MODEL_PATH), which is not set here",
        ),
        (
            template(readinessProbe=get("$(ports.htp)")),
            "podTemplate.spec.containers[0].readinessProbe: $(ports.htp) is no port of the group m-e; choose from",
        ),
    ],
)
def test_what_cannot_work_is_refused_with_the_field_the_cause_and_the_fix(model, said):
    assert refusal("vllm", **model).startswith(f"spec.models[0].{said}")


@pytest.mark.parametrize(
    "model",
    [
        connector("MooncakeConnector") | {"kvTransfer": "mooncake"},
        connector("MultiConnector NixlConnector MooncakeConnector"),
        connector("LMCacheConnectorV1"),
        connector("MooncakeConnector") | {"engines": [{"name": "e"}]},
        {"engine": {"command": ["sh", "-c", 'exec vllm serve "$@"', "--"]}},
        {"engine": {"command": ["sh", "-c", 'exec vllm serve "$0" "$@"']}},
        {"engine": {"command": ["sh", "-c", 'exec vllm serve /other "$@"']}},
        {"engine": {"command": ["sh", "-c", "vllm serve /m --port $(ports.http)"]}},
        {"engine": {"command": ["sh", "-c", "vllm serve /m"], "ports": [{"name": "http", "port": 8000}]}},
        {"engine": {"command": ["sh", "-c", "vllm serve /m"], "network": "Pod"}},
        {"engine": {"command": ["sh", "-c", "vllm serve $*", "--"], "args": ["-tp 8"]}},
        {"engine": {"command": ["taskset", "-c", "0-7", "vllm", "serve"]}},
        {"engine": {"command": ["/my tools/start"], "args": ["fast"]}},
        {"args": ["--dtype"], "engine": {"args": ["auto"]}},
        {"args": ["$(FLAG)"]},
        {"args": ["--chat-template=a b", "--hf-overrides", '{"a": 1}', "--x", "--- a"]},
        template({"name": "side"}) | {"engine": template(SIDECAR)},
    ],
    ids=lambda model: str(model)[:70],
)
def test_what_can_work_is_not_refused(model):
    assert blueprint("vllm", **model).engines("m")
