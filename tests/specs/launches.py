"""From one model's fields to what its containers run, for the tables of the runtimes and routers."""

from dataclasses import dataclass

import pytest

from workerpool.api.pool import Pool, parse_spec
from workerpool.api.schema import SpecError
from workerpool.manifests.attempt import Attempt
from workerpool.manifests.pod import pod
from workerpool.plan.checks import check_new, worker_specs
from workerpool.ports import layout

POOL = Pool("chat", "ns")
PAIR = [{"name": "p", "role": "prefill"}, {"name": "d", "role": "decode"}]


@dataclass(frozen=True)
class Worker:
    pod: dict

    @property
    def container(self):
        return self.pod["spec"]["containers"][0]

    @property
    def args(self):
        return self.container["args"]

    @property
    def env(self):
        return {
            variable["name"]: variable.get("value", variable.get("valueFrom")) for variable in self.container["env"]
        }

    @property
    def held(self):
        return {port["containerPort"] for port in self.container["ports"]}

    def flag(self, name):
        """Its one value, or None if the flag is absent."""
        assert self.args.count(name) <= 1, f"{name} is given twice"
        return self.args[self.args.index(name) + 1] if name in self.args else None


def blueprint(runtime, engine=None, **model):
    """A pool with the model `m`. Without `engines`, that has the one group `m-e`."""
    defaults = {"name": "m", "path": "org/weights", "image": "engine:1", "engines": [{"name": "e", **(engine or {})}]}
    spec = parse_spec({"models": [defaults | {"runtime": runtime} | model]})
    check_new(POOL, spec)
    return worker_specs(POOL, spec)


def cell(planned, group="m-e", start=20000, upstreams=()):
    """Each worker's block starts 100 after the one before, unless the ports need one start."""
    spec = planned.groups[group]
    step = 0 if layout.shares_start(spec.ports) else 100
    blocks = [layout.block(spec.ports, 0, index, start + index * step) for index in range(spec.cell_size)]
    attempt = Attempt(0, "attempt", blocks, upstreams=upstreams)
    return [Worker(pod(planned, spec, attempt, i, None)) for i in range(spec.cell_size)]


def refusal(runtime, engine=None, **model):
    with pytest.raises(SpecError) as raised:
        blueprint(runtime, engine, **model)
    return str(raised.value)


def patience(probe):
    return probe["periodSeconds"] * probe["failureThreshold"]
