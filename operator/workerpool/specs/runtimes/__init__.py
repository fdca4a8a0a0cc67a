"""The inference engines. Each is one file that defines a `Runtime`, and one entry in `RUNTIMES`."""

from workerpool.specs.runtimes import llamacpp, sglang, trtllm, vllm
from workerpool.specs.runtimes.description import Runtime

RUNTIMES: dict[str, Runtime] = {
    runtime.name: runtime for runtime in (sglang.RUNTIME, vllm.RUNTIME, llamacpp.RUNTIME, trtllm.RUNTIME)
}
