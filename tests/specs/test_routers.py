import json
import subprocess
from dataclasses import replace

import pytest

from tests.specs.launches import PAIR, blueprint, cell, refusal
from workerpool.api.endpoint import EndpointSpec
from workerpool.specs.group import Upstream
from workerpool.specs.model import earlier_routers, router_source
from workerpool.specs.routers import ROUTERS


def router(runtime, upstreams=(), **model):
    planned = blueprint(runtime, **model)
    return cell(planned, "m-router", upstreams=upstreams)[0], planned.groups["m-router"].program


@pytest.mark.parametrize(
    ("runtime", "model", "protocol"),
    [
        ("sglang", {}, "sglang"),
        ("sglang", {"engines": PAIR}, "sglang"),
        ("sglang", {"router": {"kind": "vllm"}}, "vllm"),
        ("sglang", {"router": {"kind": "miles"}}, "miles"),
        ("vllm", {}, "vllm"),
        ("vllm", {"engines": PAIR}, "static"),
        ("vllm", {"router": {"kind": "sglang"}}, "sglang"),
    ],
)
def test_the_kind_and_the_roles_decide_how_engines_are_registered(runtime, model, protocol):
    assert router(runtime, **model)[1].admin.protocol == protocol


def test_with_none_there_is_no_router():
    assert list(blueprint("sglang", router={"kind": "none"}).groups) == ["m-e"]


@pytest.mark.parametrize("kind", ["sglang", "vllm"])
def test_both_listeners_come_from_the_block_and_traffic_waits_for_engines(kind):
    worker, _ = router(kind, router={"policy": "round_robin"})
    assert {int(worker.flag("--port")), int(worker.flag("--prometheus-port"))} == worker.held
    assert worker.flag("--policy") == "round_robin"
    assert worker.container["readinessProbe"]["httpGet"]["path"] == "/readiness"
    assert worker.container["livenessProbe"]["httpGet"]["path"] == "/liveness"


@pytest.mark.parametrize("model", [{}, {"engines": PAIR}], ids=["regular", "prefill and decode"])
@pytest.mark.parametrize("kind", ["sglang", "vllm"])
def test_no_router_cuts_an_answer_that_takes_a_day(kind, model):
    assert int(router(kind, **model)[0].flag("--request-timeout-secs")) > 24 * 3600


@pytest.mark.parametrize("kind", ["sglang", "vllm"])
@pytest.mark.parametrize(
    ("given", "left_out"),
    [
        ("--cb-failure-threshold=50", "--disable-circuit-breaker"),
        ("--retry-max-retries=2", "--retry-backoff-multiplier"),
        ("--disable-retries", "--retry-max-retries"),
        ("--request-timeout-secs=60", "--request-timeout-secs"),
        ("--health-check-interval-secs=60", "--health-check-interval-secs"),
        ("--balance-abs-threshold=64", "--balance-abs-threshold"),
        ("--balance-rel-threshold=2", "--balance-rel-threshold"),
    ],
)
def test_a_default_gives_way_to_the_users_own_flag(kind, given, left_out):
    assert left_out in router(kind)[0].args
    assert left_out not in router(kind, router={"args": [given]})[0].args


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [
        ({"kind": "sglang"}, 604800),
        ({"kind": "vllm", "args": ["--request-timeout-secs", "90"]}, 90),
        ({"kind": "sglang", "args": ["--request-timeout-secs=$(LIMIT)"], "env": [{"name": "LIMIT"}]}, None),
        ({"kind": "miles"}, None),
    ],
)
def test_a_routers_time_limit_is_known_unless_a_variable_holds_it(settings, seconds):
    group = blueprint("sglang", router=settings).groups["m-router"]
    assert ROUTERS[settings["kind"]].timeout_seconds(group.settings) == seconds


@pytest.mark.parametrize("endpoint", [EndpointSpec(), None], ids=["with an endpoint", "without"])
@pytest.mark.parametrize("kind", ["sglang", "vllm"])
def test_an_earlier_generations_router_tries_again_only_in_a_pool_without_an_endpoint(kind, endpoint):
    planned = blueprint(kind, engines=PAIR)
    planned = replace(planned, spec=planned.spec.model_copy(update={"endpoint": endpoint}))
    source = router_source(planned.spec, planned.spec.models[0])
    earlier = earlier_routers(planned, planned.groups["m-router"], "earlier", source)
    assert ("--disable-retries" in earlier.sample_launch.flags) == bool(endpoint)


def test_the_sglang_routers_admin_key_comes_from_a_generated_secret():
    worker, program = router("sglang")
    assert worker.flag("--control-plane-api-keys").endswith(":admin:<WORKERPOOL_ROUTER_KEY>")  # No kubelet expands it.
    assert worker.env["WORKERPOOL_ROUTER_KEY"] == {"secretKeyRef": {"name": "chat-m-router-key", "key": "token"}}
    assert program.secrets == [program.admin.key]


def test_the_sglang_router_pairs_the_roles_and_drains_as_long_as_it_is_told():
    worker, _ = router("sglang", engines=PAIR, router={"rollout": {"drainSeconds": 45}})
    assert "--pd-disaggregation" in worker.args
    assert worker.flag("--shutdown-grace-period-secs") == "45"


def test_the_vllm_router_takes_prefill_and_decode_as_arguments():
    known = [
        Upstream("http://a:1", "prefill", 2),
        Upstream("http://b:1", "prefill"),
        Upstream("http://c:1", "decode", 2),
    ]
    worker, _ = router("vllm", known, engines=PAIR, kvTransfer="mooncake")
    assert worker.flag("--kv-connector") == "mooncake"
    assert "--prefill http://a:1 2 --prefill http://b:1 --decode http://c:1 --vllm-pd-dis" in " ".join(worker.args)


def test_the_miles_router_gets_its_whole_configuration_and_is_never_probed_at_health():
    worker, _ = router("sglang", router={"kind": "miles"})
    config = json.loads(worker.flag("--config-json"))
    checks = {"health_check_interval", "health_check_failure_threshold"}
    assert config.keys() == {"host", "port", "max_connections", "timeout", *checks}
    assert {config["port"]} == worker.held
    assert "/health" not in json.dumps([value for key, value in worker.container.items() if key.endswith("Probe")])


@pytest.mark.parametrize("kind", ROUTERS)
def test_a_router_that_someone_else_fills_is_ready_while_empty_and_has_no_key(kind):
    worker, program = router("sglang", router={"kind": kind, "registration": "External"})
    ready, started = worker.container["readinessProbe"], worker.container["startupProbe"]
    assert ready.get("httpGet", ready.get("exec")) == started.get("httpGet", started.get("exec"))
    assert (program.admin, list(program.secrets), worker.flag("--control-plane-api-keys")) == (None, [], None)


@pytest.mark.parametrize(
    ("runtime", "settings", "said"),
    [
        ("sglang", {"kind": "miles"}, "kind: the Miles router has no prefill/decode mode; use sglang"),
        ("vllm", {"kind": "miles"}, "kind: the Miles router has no prefill/decode mode; use vllm"),
        (
            "sglang",
            {"kind": "vllm"},
            "kind: the vllm router cannot pair sglang's prefill and decode engines; use sglang",
        ),
        ("vllm", {"kind": "sglang"}, "kind: the sglang router cannot pair vllm's prefill and decode engines; use vllm"),
        ("vllm", {"registration": "External"}, "registration: vllm-router cannot register prefill and decode"),
        ("vllm", {"policy": "power_of_two"}, "policy: with power_of_two"),
        ("sglang", {"args": ["--decode-policy=power_of_two"]}, "args: with power_of_two"),
    ],
)
def test_a_router_that_cannot_serve_prefill_and_decode_is_refused(runtime, settings, said):
    assert f"spec.models[0].router.{said}" in refusal(runtime, engines=PAIR, router=settings)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"kind": "sglang", "policy": "power_of_two"}, "policy: with power_of_two the router cannot start"),
        ({"kind": "miles", "policy": "random"}, "policy: the Miles router always picks the least busy engine"),
        ({"kind": "sglang", "args": ["--prometheus-p", "1"]}, "args: --prometheus-p is short for --prometheus-port"),
        ({"kind": "vllm", "args": ["--pol=random"]}, "args: --pol is short for --policy"),
        ({"kind": "miles", "args": ["--config", "{}"]}, "args: --config is short for --config-json"),
    ],
)
def test_what_a_router_cannot_start_with_is_refused(settings, said):
    assert f"spec.models[0].router.{said}" in refusal("sglang", router=settings)


@pytest.mark.parametrize(("kind", "flag"), [(kind, flag) for kind in ROUTERS for flag in ROUTERS[kind].managed.flags])
def test_a_managed_flag_is_refused(kind, flag):
    said = refusal("sglang", router={"kind": kind, "args": [f"{flag}=1"]})
    assert said.startswith(f"spec.models[0].router.args: {flag} is set by the operator; ")


@pytest.mark.parametrize("image", ["engine:1", None])
@pytest.mark.parametrize("kind", ["sglang", "vllm"])
@pytest.mark.parametrize(
    ("policy", "nearest"),
    [
        ("roundrobin", "round_robin"),
        ("round_robbin", "round_robin"),
        ("cahce_aware", "cache_aware"),
        ("randon", "random"),
    ],
)
def test_a_misspelt_policy_is_refused_with_the_nearest(kind, image, policy, nearest):
    said = refusal(kind, image=image, engine={"gpus": 1}, router={"policy": policy})
    assert f"spec.models[0].router.policy: this router has no policy {policy}; use {nearest}, the nearest" in said


@pytest.mark.parametrize("policy", ["prefix_hash", "consistent_hashing", "cache_aware_v2", "power_of_n", "kv_aware"])
def test_a_policy_that_another_version_may_have_is_refused_only_with_our_own_image(policy):
    assert router("sglang", router={"policy": policy})[0].flag("--policy") == policy
    assert "has no policy" in refusal("sglang", image=None, engine={"gpus": 1}, router={"policy": policy})


def test_a_router_with_a_command_of_its_own_may_have_any_policy_and_keeps_its_log():
    worker, _ = router("sglang", router={"policy": "roundrobin", "command": ["my-router"]})
    assert (worker.flag("--policy"), worker.container["command"]) == ("roundrobin", ["my-router"])
    assert "RUST_LOG" not in worker.env


@pytest.mark.parametrize(
    ("settings", "levels"),
    [({"args": ["--log-level=debug"]}, None), ({"env": [{"name": "RUST_LOG", "value": "warn"}]}, "warn")],
)
def test_a_user_who_chooses_what_the_router_logs_loses_no_line(settings, levels):
    worker, _ = router("sglang", router=settings)
    assert worker.env.get("RUST_LOG") == levels
    assert worker.container["command"][-4:] == ["", "python3", "-m", "sglang_router.launch_router"]


@pytest.mark.parametrize(
    "settings", [{}, {"args": ["--log-level=warn"]}, {"env": [{"name": "RUST_LOG", "value": "x"}]}]
)
def test_vllm_routers_key_stays_out_of_its_log_at_any_level(settings):
    *wrapper, _ = router("vllm", router=settings)[0].container["command"]
    printed = 'DEBUG: Raw args: ["vllm-router", "--api-key", "hidden"]\nstarted'
    assert subprocess.check_output([*wrapper, "echo", printed], text=True) == "started\n"


def test_an_image_that_may_hold_only_vllm_routers_binary_is_not_asked_for_python():
    assert router("vllm")[0].container["command"][0] == "python3"
    assert router("vllm", router={"image": "binary:1"})[0].container["command"] == ["vllm-router"]


@pytest.mark.parametrize(
    ("kind", "settings", "hashes"),
    [
        ("vllm", {}, False),
        ("vllm", {"policy": "consistent_hash"}, True),
        ("vllm", {"args": ["--prefill-policy", "sticky_least_loaded"]}, True),
        ("sglang", {"policy": "manual"}, False),
    ],
)
def test_the_policies_that_would_go_by_a_requests_id_are_known(kind, settings, hashes):
    planned = blueprint(kind, router=settings)
    assert ROUTERS[kind].hashes_request_id(planned.spec.models[0], planned.groups["m-router"].settings) == hashes
