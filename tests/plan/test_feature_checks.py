"""The checks that features make of a spec whose groups can be built."""

import pytest

from workerpool.api.pool import Pool, parse_spec
from workerpool.api.schema import SpecError
from workerpool.plan.checks import worker_specs

MODEL = {"name": "m", "runtime": "vllm", "path": "/models/m", "engines": [{"name": "e"}]}


@pytest.mark.parametrize(
    ("fields", "beginning"),
    [
        ({"weights": {"refreshId": "2"}}, "spec.models[0].weights: nothing is downloaded"),
        ({"maxAdapterRank": 32}, "spec.models[0].maxAdapterRank: LoRA is off"),
        ({"adapters": [{"name": "a", "path": "hf://acme/a/../b"}]}, "spec.models[0].adapters[0].path: must have no"),
    ],
)
def test_a_mistake_in_weights_or_adapters_is_refused_with_its_field(fields, beginning):
    with pytest.raises(SpecError) as refused:
        worker_specs(Pool("pool", "default"), parse_spec({"models": [MODEL | fields]}))
    [problem] = refused.value.problems
    assert problem.startswith(beginning)
