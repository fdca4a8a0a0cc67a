"""Real engines that work together: over two nodes, or as prefill and decode."""

from pathlib import Path

import pytest

from testbed.artifacts import real_engines
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, url
from tests.engines.real_pools import (
    ENVIRONMENTS,
    MOONCAKE_PORTS,
    PATIENCE,
    answer,
    assert_ports_lie_in_blocks,
    leaders,
    let_the_test_in,
    samples,
    serve,
    service,
    wait_until_idle,
)
from tests.engines.recording import MODEL, TEXT
from tests.engines.reports import ask
from tests.specs.launches import PAIR, blueprint
from workerpool.specs.runtimes import vllm

pytestmark = pytest.mark.timeout(2 * PATIENCE)
# SGLang cannot use NIXL on a CPU: it registers its cache as GPU memory, which NIXL refuses.
TRANSFERS = {
    ("vllm", "nixl"): {"args": ["--kv-transfer-config.kv_buffer_device=cpu"]},
    ("vllm", "mooncake"): {"site": Path(__file__).with_name("device_zero")},
    ("sglang", "mooncake"): {"args": ["--disaggregation-decode-retraction-backup", "cpu_tensor"]},
}
OVER_TCP = {"UCX_TLS": "tcp", "MC_FORCE_TCP": "1"}
# The counter of the prompt tokens that an engine has computed itself, and the label of its series.
COMPUTED = {
    "vllm": ("vllm:prompt_tokens_by_source_total", 'source="local_compute"'),
    "sglang": ("sglang:realtime_tokens_total", 'mode="prefill_compute"'),
}


def test_vllm_runs_data_parallel_over_two_nodes(real):
    pool = serve(real, "vllm", {"nodes": 2, "args": ["--data-parallel-size", "2"]})
    [leader] = leaders(pool)
    assert "Paris" in answer(real)
    assert_ports_lie_in_blocks(real, pool)
    for gauge in vllm.LOAD:
        wait_for(lambda gauge=gauge: samples(leader, gauge) == [0, 0], f"{gauge} of both ranks to read zero")


@pytest.mark.parametrize("runtime", ENVIRONMENTS)
def test_an_engine_runs_tensor_parallel_over_two_nodes(real, runtime):
    # SGLang wants a NUMA node for each rank unless it is told their cores, and uses NCCL wherever it can load it.
    on_cpu = {"SGLANG_CPU_OMP_THREADS_BIND": "0|0", "SGLANG_NCCL_SO_PATH": "/nonexistent"}
    pool = serve(real, runtime, {"nodes": 2}, weights=real_engines.even_model, env=on_cpu)
    assert {pod["spec"]["nodeName"] for pod in pool.pods(component="engine").values()} == {"node1", "node2"}
    prompt = {"model": MODEL, "prompt": "1, 2, 3, 4, 5,", "max_tokens": 6, "temperature": 0}
    assert call(service(real) + TEXT, prompt, timeout=300)["choices"][0]["text"] == " 6, 7, 8,"
    assert_ports_lie_in_blocks(real, pool)


@pytest.mark.parametrize(("runtime", "transfer"), TRANSFERS)
def test_decode_on_one_node_answers_from_the_kv_cache_of_prefill_on_the_other(real, runtime, transfer):
    roles = [
        {"name": role, "role": role, "podTemplate": {"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}}
        for role, node in (("prefill", "node1"), ("decode", "node2"))
    ]
    pool = serve(real, runtime, *roles, kvTransfer=transfer, env=OVER_TCP, **TRANSFERS[runtime, transfer])
    [prefill], [decode] = (leaders(pool, group=f"{MODEL}-{role}") for role in ("prefill", "decode"))
    before = [sum(samples(engine, *COMPUTED[runtime])) for engine in (prefill, decode)]
    assert "Paris" in answer(real)
    assert_ports_lie_in_blocks(real, pool, MOONCAKE_PORTS if transfer == "mooncake" else ())

    wait_for(lambda: sum(samples(prefill, *COMPUTED[runtime])) > before[0] + 1, "prefill to count the prompt")
    computed = [sum(samples(e, *COMPUTED[runtime])) - n for e, n in zip((prefill, decode), before, strict=True)]
    print(f"prompt tokens computed: {computed[0]:.0f} by prefill, {computed[1]:.0f} by decode")
    assert computed[1] == 0
    let_the_test_in(pool)
    for engine, group in ((prefill, "m-p"), (decode, "m-d")):
        wait_until_idle(engine, runtime)
        api = blueprint(runtime, engines=PAIR).groups[group].program.engine_api
        ask(url(engine), api, "generate_one_token", MODEL, PATIENCE)  # alone, as the check for a hang asks
        assert ask(url(engine), api, "load").generated_tokens or engine is prefill
