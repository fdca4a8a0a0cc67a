"""Engine layouts on real nodes, behind the real sglang-router and vllm-router. The engines are stand-ins."""

import json

from testbed.cluster.client import is_true
from testbed.waiting import wait_for
from tests.e2e.standin_pools import apply, call, chat, model, pods, request, served_by, service_url, start, url


def listeners(real, pod):
    """`ss` names the process only for sockets of its own container."""
    lines = real.kubectl("exec", pod, "-c", "worker", "--", "ss", "-Hltnp").stdout.splitlines()
    return {int(line.split()[3].rpartition(":")[2]) for line in lines if "users:" in line}


def listeners_in_blocks(real, pool):
    """Each pod's listeners, having checked that they lie in its block and that no process has crashed."""
    found = {}
    for allocation in real.get("wp", pool)["status"]["allocations"]:
        name, first = allocation["worker"], allocation["start"]
        found[name] = listeners(real, name)
        assert found[name] <= set(range(first, first + allocation["count"])), name
        assert real.get("pod", name)["status"]["containerStatuses"][0]["restartCount"] == 0
    return found


def assert_a_stream_outlives(real, follower, service, name):
    """The stream lasts longer than the plain preStop delay, after which a follower would take its leader down."""
    with request(f"{service}/v1/chat/completions", chat(name, "pace=0.5", max_tokens=16, stream=True)) as stream:
        real.delete("pod", follower)
        *events, done = [line.removeprefix(b"data: ").strip() for line in stream if line.strip()]
    choices = [json.loads(event)["choices"][0] for event in events]
    tokens = [choice for choice in choices if choice["delta"].get("content")]
    assert (len(tokens), choices[-1]["finish_reason"], done) == (16, "length", b"[DONE]")


def test_sglang_roles_span_two_nodes_within_their_blocks_and_a_stream_outlives_a_followers_removal(real):
    real.operator()
    shape = {"gpus": 4, "nodes": 2, "args": ["--attn-dp-size", "8", "--moe-a2a-backend", "nixl"]}
    roles = [{"name": role, "role": role, **shape} for role in ("prefill", "decode")]
    start(real, "chat", model("qwen", "sglang", *roles, servedName="Qwen"))

    served = served_by(service_url(real, "chat-qwen"), "Qwen")
    assert (served["prefill"]["pod"], served["prefill"]["ranks"]) == ("chat-qwen-prefill-0-0", [0, 1])
    assert (served["engine"]["pod"], served["engine"]["ranks"]) == ("chat-qwen-decode-0-0", [0, 1])
    assert {pod["spec"]["nodeName"] for pod in pods(real, "qwen-prefill")} == {"node1", "node2"}
    counts = {name: len(ports) for name, ports in listeners_in_blocks(real, "chat").items() if "router" not in name}
    # HTTP and NCCL everywhere; on a leader also the rendezvous, six derived ports, the store and perhaps bootstrap.
    assert counts == {
        "chat-qwen-prefill-0-0": 11,
        "chat-qwen-prefill-0-1": 2,
        "chat-qwen-decode-0-0": 10,
        "chat-qwen-decode-0-1": 2,
    }
    assert_a_stream_outlives(real, "chat-qwen-decode-0-1", service_url(real, "chat-qwen"), "Qwen")


def test_vllm_prefill_and_decode_share_a_node_and_a_new_engine_gets_a_new_router(real):
    real.operator()
    real.create(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "vllm"}, "spec": {"ports": [{"port": 80}]}}
    )

    def split(decodes):
        roles = [{"name": "prefill", "role": "prefill"}, {"name": "decode", "role": "decode", "replicas": decodes}]
        one_node = {"spec": {"nodeSelector": {"kubernetes.io/hostname": "node1"}}}
        engines = [role | {"gpus": 2} for role in roles]
        return model("qwen", "vllm", *engines, podTemplate=one_node)

    start(real, "chat", split(decodes=1))
    service = service_url(real, "chat-qwen")
    assert served_by(service, "qwen")["prefill"]["pod"] == "chat-qwen-prefill-0-0"
    found = listeners_in_blocks(real, "chat")
    prefill, decode = found["chat-qwen-prefill-0-0"], found["chat-qwen-decode-0-0"]
    assert (len(prefill), len(decode), prefill & decode) == (5, 5, set())  # HTTP, NIXL and three from VLLM_PORT

    def new_engine_answers():
        try:
            answer = call(f"{service}/v1/chat/completions", chat("qwen"))
        except OSError as error:
            raise RuntimeError("a request failed while the router was replaced") from error
        return answer["standin"]["engine"]["pod"] == "chat-qwen-decode-1-0"

    apply(real, "chat", split(decodes=2))
    wait_for(new_engine_answers, "the second decode engine to answer", 90)


def test_vllm_runs_data_parallel_over_two_nodes_and_a_stream_outlives_a_followers_removal(real):
    real.operator()
    wide = {"name": "decode", "role": "decode", "gpus": 2, "nodes": 2, "args": ["--data-parallel-size", "4"]}
    start(real, "chat", model("qwen", "vllm", {"name": "prefill", "role": "prefill"}, wide, kvTransfer="mooncake"))
    service = service_url(real, "chat-qwen")
    served = served_by(service, "qwen")
    assert (served["prefill"]["pod"], served["engine"]["ranks"]) == ("chat-qwen-prefill-0-0", [0, 1])
    assert len(listeners_in_blocks(real, "chat")["chat-qwen-decode-0-0"]) == 3  # HTTP, master and DP RPC
    assert_a_stream_outlives(real, "chat-qwen-decode-0-1", service, "qwen")


def test_each_model_has_its_own_service_and_without_a_router_it_selects_only_leaders(real):
    real.operator()
    bare = model("bare", "sglang", {"name": "engine", "nodes": 2}, router={"kind": "none"}, network="Pod")
    start(real, "two", model("routed", "vllm"), bare)

    assert served_by(service_url(real, "two-routed"), "routed")["engine"]["path"] == "org/routed"
    assert served_by(service_url(real, "two-bare"), "bare")["engine"]["path"] == "org/bare"
    assert not pods(real, "bare-router")
    assert is_true(real.get("pod", "two-bare-engine-0-1"))
    [endpoints] = real.list("endpointslices", "kubernetes.io/service-name=two-bare")
    assert [endpoint["targetRef"]["name"] for endpoint in endpoints["endpoints"]] == ["two-bare-engine-0-0"]


def test_a_session_reaches_an_engine_through_the_stand_ins_for_miles_session_server_and_router(real):
    real.operator()
    start(real, "rl", model("actor", "sglang", sessionServer={}))

    server = service_url(real, "rl-actor-session")
    session = wait_for(lambda: call(f"{server}/sessions", {}), "a session")["session_id"]
    [engine] = pods(real, "actor-engine")
    assert f"http://{served_by(f'{server}/sessions/{session}', 'actor')['engine']['address']}" == url(engine)
    assert call(f"{server}/sessions/{session}")["records"][-1]["status_code"] == 200
