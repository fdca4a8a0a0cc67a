"""Who may use which route."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workerpool.api.guard import EVERY_ADDRESS, AccessPolicy
from workerpool.endpoint import forms
from workerpool.endpoint.public import INFERENCE_PATHS
from workerpool.guard import routes
from workerpool.guard.access import MountedAccess
from workerpool.guard.gates import KEY, MODEL, ApiGate, OutboundGate, Passed, PeerGate
from workerpool.guard.requests import Head

KEYED, KEYLESS = AccessPolicy(trusted=("10.0.0.5", "10.8.0.0/24")), AccessPolicy(anonymous_inference=True)
INFERENCE = routes.Routes([*routes.INFERENCE, "POST /generate"])
HEALTH, CHAT, UPDATE = "GET /health", "POST /v1/chat/completions", "POST /update_weights_from_disk"


def mounted(folder, policy, key="key\n"):
    (folder / "key").write_text(key)
    (folder / "policy").write_text(policy if isinstance(policy, str) else policy.to_json())
    return MountedAccess(folder / "key", folder / "policy")


def api_gate(access, admin_key=b""):
    return ApiGate(access, 1, routes.Routes([HEALTH]), INFERENCE, admin_key)


def request(line, *headers):
    method, target = line.encode().split()
    return Head(method, target, b"1.1", headers)


def passing(gate, caller, *headers):
    return [line for line in (HEALTH, CHAT, UPDATE) if isinstance(gate.judge(request(line, *headers), caller), Passed)]


@pytest.mark.parametrize(
    ("policy", "caller", "key", "allowed"),
    [
        (KEYED, "10.0.0.6", None, [HEALTH]),
        (KEYED, "10.0.0.6", b"another-pools", []),
        (KEYED, "10.0.0.5", b"another-pools", []),
        (KEYLESS, "10.0.0.6", b"another-pools", []),
        (KEYED, "10.0.0.6", b"key", [HEALTH, CHAT, UPDATE]),
        (KEYED, "10.0.0.5", None, [HEALTH, CHAT, UPDATE]),
        (KEYED, "10.8.0.200", None, [HEALTH, CHAT, UPDATE]),
        (KEYED, "10.8.1.1", None, [HEALTH]),
        (KEYED, "fd00::1", None, [HEALTH]),
        (KEYLESS, "10.0.0.6", None, [HEALTH, CHAT]),
        (AccessPolicy(peers=("10.0.0.6",)), "10.0.0.6", None, [HEALTH]),
        (AccessPolicy(trusted=EVERY_ADDRESS), "fd00::1", None, [HEALTH, CHAT, UPDATE]),
        ('{"anonymous_inference": true, "from_a_later_release": 1}', "10.0.0.6", None, [HEALTH, CHAT]),
        ("", "10.0.0.6", None, [HEALTH]),
        ('{"anonymous_inference": "no"}', "10.0.0.6", None, [HEALTH]),
        ('{"anonymous_inference": true, "trusted": ["everyone"]}', "10.0.0.6", None, [HEALTH]),
    ],
)
def test_a_caller_may_use_what_its_key_or_address_allows(tmp_path, policy, caller, key, allowed):
    headers = [(KEY, key)] if key else []
    assert passing(api_gate(mounted(tmp_path, policy)), caller, *headers) == allowed


def test_a_request_that_is_meant_for_another_model_is_sent_away_and_the_program_never_sees_the_header(tmp_path):
    gate = ApiGate(mounted(tmp_path, KEYLESS), 1, routes.Routes([HEALTH]), INFERENCE, model=b"m")
    for line in (HEALTH, CHAT):
        refusal = gate.judge(request(line, (KEY, b"key"), (MODEL, b"m-canary")), "10.0.0.6")
        assert (refusal.status, refusal.as_if_down) == (503, True)
        assert gate.judge(request(line, (KEY, b"key"), (MODEL, b"m")), "10.0.0.6").head.headers == ()


def test_an_empty_or_missing_key_is_nobodys(tmp_path):
    assert passing(api_gate(mounted(tmp_path, KEYED, key="")), "10.0.0.6", (KEY, b"")) == [HEALTH]
    assert passing(api_gate(MountedAccess(tmp_path / "none", tmp_path / "none")), "10.0.0.6") == [HEALTH]


def test_the_programs_admin_key_is_added_only_for_a_trusted_caller_that_sends_none(tmp_path):
    gate = api_gate(mounted(tmp_path, KEYED), b"admin")

    def sent(line, caller, *headers):
        return gate.judge(request(line, *headers), caller).head.get(b"authorization")

    assert sent(UPDATE, "10.0.0.5") == b"Bearer admin"
    assert sent(UPDATE, "10.0.0.5", (b"authorization", b"Bearer own")) == b"Bearer own"
    assert sent(CHAT, "10.0.0.5") == sent(HEALTH, "10.0.0.6") == b""


def test_a_peer_port_is_for_the_models_engines_and_the_pod_itself(tmp_path):
    gate = PeerGate(mounted(tmp_path, AccessPolicy(anonymous_inference=True, peers=("10.0.0.6",))), 1, "10.0.0.1")
    assert [len(passing(gate, caller)) for caller in ("10.0.0.1", "10.0.0.6", "10.0.0.7")] == [3, 3, 0]


@pytest.mark.parametrize(
    ("url", "address", "key"),
    [
        ("http://10.0.0.5:61000/a?b", ("10.0.0.5", 61000), b"key"),
        ("http://[fd00::1]:61000/a?b", ("fd00::1", 61000), b"key"),
        ("http://chat-qwen.ns.svc:8000/a?b", ("chat-qwen.ns.svc", 8000), b"key"),
        ("http://mirror.example.com/a?b", ("mirror.example.com", 80), b""),
        ("http://x.svc.example.com/a?b", ("x.svc.example.com", 80), b""),
    ],
)
def test_a_routers_call_gets_the_key_only_on_its_way_to_a_pod_or_a_service(tmp_path, url, address, key):
    passed = OutboundGate(mounted(tmp_path, KEYED)).judge(request(f"GET {url}"), "127.0.0.1")
    assert (passed.address, passed.head.target, passed.head.get(KEY)) == (address, b"/a?b", key)


def test_whatever_the_endpoint_serves_counts_as_inference():
    assert [path for path in INFERENCE_PATHS | forms.PATHS if not INFERENCE.include(b"POST", path.encode())] == []


PIECES = [b"/", b"/", b"..", b".", b"%2e", b"%2f", b"%", b";", b"\\", b"\n", b"#", b"update_weights", b"cancel", b"x"]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.sampled_from([*routes.INFERENCE, "POST /generate"]), st.lists(st.sampled_from(PIECES), min_size=1))
def test_a_path_that_passes_has_nothing_that_a_server_could_resolve_to_another(route, pieces):
    method, start = route.encode().split()
    spelled = b"".join(pieces)
    path = start.replace(b"*", spelled) if b"*" in start else start + spelled
    if INFERENCE.include(method, path):
        assert path.startswith((b"/v1/models/", b"/v1/responses/"))
        assert not set(path) & set(b"%;\\\n#")
        assert not {b"", b".", b".."} & set(path.split(b"/")[1:])
