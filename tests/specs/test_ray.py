import shlex

import pytest

from tests.specs.launches import POOL, cell, patience
from workerpool.api.pool import parse_spec
from workerpool.api.schema import SpecError
from workerpool.manifests.service import endpoints, services
from workerpool.plan.checks import worker_specs
from workerpool.specs import placeholders

HEAD_SERVICE = "chat-ray-head.ns.svc"


def blueprint(group=None, pool=None, **ray):
    """A pool with a head and the one worker group `ray-w`."""
    ray = {"image": "ray:1", "workerGroups": [{"name": "w", **(group or {})}]} | ray
    return worker_specs(POOL, parse_spec({"ray": ray, **(pool or {})}))


def node(group="ray-w", **fields):
    return cell(blueprint(**fields), group)[0]


def worker(**group):
    return cell(blueprint(group), "ray-w")[0]


def flags(launched):
    pairs = [argument.partition("=")[::2] for argument in launched.args if argument.startswith("--")]
    assert len(dict(pairs)) == len(pairs), "a flag is given twice"
    return dict(pairs)


def refusal(*args, **fields):
    with pytest.raises(SpecError) as raised:
        blueprint(*args, **fields)
    return str(raised.value)


def worker_range(launched):
    return range(int(flags(launched)["--min-worker-port"]), int(flags(launched)["--max-worker-port"]) + 1)


@pytest.mark.parametrize(("group", "singles"), [("ray-head", 11), ("ray-w", 6)])
def test_each_port_of_the_block_is_given_to_ray_once(group, singles):
    launched = node(group)
    given = [value for name, value in flags(launched).items() if name.endswith("port") and "worker" not in name]
    given += [value for name, value in launched.env.items() if name.endswith("_PORT")]
    assert len(given) == singles
    assert sorted([*map(int, given), *worker_range(launched)]) == sorted(launched.held)


@pytest.mark.parametrize(
    ("group", "ports"),
    [
        ({}, 34),
        ({"resources": {"requests": {"cpu": 16}}}, 64),
        ({"gpus": 8}, 160),
        ({"gpus": 8, "resources": {"limits": {"cpu": 100}}}, 296),
        ({"args": ["--num-cpus", "0"]}, 32),
        ({"args": ["--num-cpus=10"], "resources": {"limits": {"cpu": 100}}}, 52),
        ({"args": ["--num-gpus=4"]}, 96),
        ({"gpus": 8, "workerPorts": 20}, 20),
    ],
)
def test_the_worker_range_suits_the_cpus_and_gpus_unless_it_is_given(group, ports):
    assert len(worker_range(worker(**group))) == ports


@pytest.mark.parametrize(
    ("group", "cpus", "gpus", "memory"),
    [
        ({}, "1", "0", None),
        ({"gpus": 2}, "8", "2", None),
        ({"resources": {"requests": {"cpu": "250m", "memory": "2G"}}}, "1", "0", "2000000000"),
        ({"resources": {"requests": {"cpu": 2, "memory": "1Ki"}, "limits": {"cpu": 6}}}, "6", "0", "1024"),
        ({"gpus": 2, "args": ["--num-cpus=3", "--num-gpus=1"]}, "3", "1", None),
        ({"resources": {"limits": {"memory": "1Gi"}}, "args": ["--memory=5"]}, "1", "0", "5"),
    ],
)
def test_ray_is_told_the_resources_of_the_pod_unless_args_say_otherwise(group, cpus, gpus, memory):
    given = flags(worker(**group))
    assert (given["--num-cpus"], given["--num-gpus"], given.get("--memory")) == (cpus, gpus, memory)


def test_a_cpu_count_that_only_the_kubelet_knows_needs_worker_ports():
    assert "spec.ray.workerGroups[0].workerPorts" in refusal({"args": ["--num-cpus=$(CPUS)"]})
    launched = worker(args=["--num-cpus=$(CPUS)"], workerPorts=100)
    assert (flags(launched)["--num-cpus"], len(worker_range(launched))) == ("$(CPUS)", 100)


@pytest.mark.parametrize("group", ["ray-head", "ray-w"])
@pytest.mark.parametrize(
    ("auth", "mode", "secret", "generated"),
    [
        ({}, "token", {"name": "chat-ray-token", "key": "token"}, True),
        ({"secret": {"name": "mine"}}, "token", {"name": "mine", "key": "token"}, False),
        ({"secret": {"name": "mine", "key": "ray"}}, "token", {"name": "mine", "key": "ray"}, False),
        ({"enabled": False}, "disabled", None, False),
    ],
)
def test_every_ray_node_gets_the_token_from_a_secret(group, auth, mode, secret, generated):
    planned = blueprint(auth=auth)
    env = cell(planned, group)[0].env
    assert (env["RAY_AUTH_MODE"], env.get("RAY_AUTH_TOKEN")) == (mode, secret and {"secretKeyRef": secret})
    assert any(reference.generated for reference in planned.groups[group].program.secrets) == generated


@pytest.mark.parametrize(
    ("group", "advice"),
    [
        ({"args": ["--port=6379"]}, "ports: [{name: gcs"),
        ({"args": ["--max-worker-port", "19999"]}, "workerPorts"),
        ({"args": ["--address=auto"]}, "--address is set by the operator"),
        ({"env": [{"name": "RAY_AUTH_TOKEN", "value": "t"}]}, "ray.auth.secret"),
        ({"env": [{"name": "RAY_AUTH_MODE", "value": "disabled"}]}, "ray.auth.enabled"),
    ],
)
def test_what_the_operator_sets_is_refused_with_the_field_to_use(group, advice):
    assert advice in refusal(group)


def test_a_pinned_port_reaches_its_flag():
    assert flags(node("ray-head", head={"ports": [{"name": "dashboard", "port": 8265}]}))["--dashboard-port"] == "8265"


def test_workers_and_clients_find_the_head_through_its_service():
    planned = blueprint()
    [service] = services(planned)
    ports = {port["targetPort"]: port["port"] for port in service["spec"]["ports"]}
    assert flags(worker())["--address"] == planned.values["ray.address"] == f"{HEAD_SERVICE}:{ports['gcs']}"
    urls = [f"http://{HEAD_SERVICE}:{ports['dashboard']}", f"ray://{HEAD_SERVICE}:{ports['client']}"]
    assert [endpoint.url for endpoint in endpoints(planned)] == urls


def test_the_gcs_stays_reachable_while_the_head_is_not_ready():
    [service] = services(blueprint())
    assert service["spec"]["publishNotReadyAddresses"]


def test_a_worker_is_given_an_hour_for_its_head_and_reports_no_usage():
    launched = worker()
    assert patience(launched.container["startupProbe"]) >= 3600
    assert "--disable-usage-stats" in launched.args


def test_an_edit_of_the_job_restarts_no_ray_node_and_one_of_auth_restarts_all():
    def revisions(**ray):
        return {group.revision for group in blueprint({"gpus": 1}, **ray).groups.values()}

    assert revisions(job={"entrypoint": "train", "runId": "2"}) == revisions()
    assert revisions(auth={"secret": {"name": "mine"}}).isdisjoint(revisions())


@pytest.mark.parametrize(
    ("entrypoint", "value", "words"),
    [
        ("train --to $(models.m.addrs) -v", ["a:1", "b:2"], ["train", "--to", "a:1", "b:2", "-v"]),
        ("train $(models.m.addrs)", ["[fd00::1]:1", "it's; odd"], ["train", "[fd00::1]:1", "it's; odd"]),
        ("train --to=$(models.m.addrs)", "two words", ["train", "--to=two words"]),
        ("train $(models.m.addrs)", [], ["train"]),
        ("train $(date) ${HOME} $$", [], ["train", "$(date)", "${HOME}", "$$"]),
    ],
)
def test_each_value_is_one_word_of_the_entrypoint_and_the_shells_own_syntax_stays(entrypoint, value, words):
    assert shlex.split(placeholders.expand_shell(entrypoint, {"models.m.addrs": value})) == words


@pytest.mark.parametrize(
    ("job", "problem"),
    [
        ({"entrypoint": "train $(ray.adress)"}, "did you mean ray.address?"),
        ({"entrypoint": "train $(ports.gcs)"}, "spec.ray.job.entrypoint: $(ports.gcs) is not a placeholder here"),
        ({"entrypoint": "train $(models.m.addrs)"}, "set spec.models[0].engines[0].stableAddresses: true"),
        ({"entrypoint": "train", "runtimeEnv": {"env_vars": {"A": "$(models.n.url)"}}}, "runtimeEnv.env_vars.A"),
    ],
)
def test_a_placeholder_that_the_job_cannot_use_is_refused(job, problem):
    model = {"name": "m", "path": "w", "runtime": "sglang", "image": "engine:1", "engines": [{"name": "e"}]}
    assert problem in refusal(pool={"models": [model]}, job=job)


@pytest.mark.parametrize(
    ("head", "plain", "members"),
    [
        (["ray-head"], [], ["ray-head"]),
        (["ray-w"], [], ["ray-head", "ray-w"]),  # a worker is not ready without its head
        (["plain"], ["ray-w"], ["ray-head", "plain", "ray-w"]),
    ],
)
def test_a_cycle_of_dependencies_is_refused_with_its_members(head, plain, members):
    workers = [{"name": "plain", "image": "plain:1", "dependsOn": plain}]
    problem = refusal(pool={"workers": workers}, head={"dependsOn": head})
    assert "which is a cycle" in problem
    assert all(f"{member} waits for" in problem for member in members)
