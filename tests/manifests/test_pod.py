import pytest

from workerpool.api.pool import Pool, parse_spec
from workerpool.plan.checks import worker_specs
from workerpool.plan.preview import preview


def render(kind="Pod", preflight=None, **spec):
    objects = preview(worker_specs(Pool("p", "ns"), parse_spec(spec)), [range(20000, 22000)], preflight)
    return [manifest for manifest in objects if manifest["kind"] == kind]


def pods(preflight=None, **group):
    return render(preflight=preflight, workers=[{"name": "w", "image": "i", "ports": [{"name": "http"}], **group}])


def main(pod):
    return pod["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("--port=$(ports.http)", "--port=21103"),
        ("$(worker.index)/$(cell.size) of $(cell.index)", "1/2 of 1"),
        ("$(worker.host)", "$(WORKERPOOL_HOST)"),
        ("$(HOME) ${ports.http} $$(ports.http); rm x", "$(HOME) ${ports.http} $$(ports.http); rm x"),
    ],
)
def test_placeholders_are_filled_in_and_other_text_passes_through(text, expected):
    last = main(pods(replicas=2, workersPerCell=2, command=[text], env=[{"name": "V", "value": text}])[-1])
    assert last["command"] == [expected]
    assert last["env"][-1] == {"name": "V", "value": expected}


def test_followers_are_told_a_name_that_only_this_attempts_leader_has():
    labels = {"metadata": {"labels": {"gang": "$(cell.id)"}}}
    leader, follower = pods(workersPerCell=2, command=["$(leader.host)"], podTemplate=labels)
    assert leader["spec"]["hostname"] == follower["metadata"]["labels"]["gang"]
    assert main(follower)["command"] == [f"{leader['spec']['hostname']}.{leader['spec']['subdomain']}.ns.svc"]


def test_the_preflight_checks_the_block_and_pinned_ports_before_any_other_container():
    template = {"spec": {"initContainers": [{"name": "download", "image": "d"}]}}
    (pod,) = pods(
        "operator:1", ports=[{"name": "run", "count": 3}, {"name": "pin", "port": 7000}], podTemplate=template
    )
    preflight, download = pod["spec"]["initContainers"]
    assert (preflight["command"], download["name"]) == (["workerpool", "preflight", "7000,21100-21102"], "download")


def test_on_the_pod_network_there_is_no_host_port_and_no_preflight():
    (pod,) = pods("operator:1", network="Pod")
    assert main(pod)["ports"] == [{"name": "http", "containerPort": 8000}]
    assert not pod["spec"].keys() & {"hostNetwork", "initContainers"}


def test_a_template_merges_by_key_and_keeps_the_block():
    patch = {
        "name": "worker",
        "ports": [{"containerPort": 9}],
        "volumeMounts": [{"mountPath": "/dev/shm", "$patch": "delete"}],
    }
    (pod,) = pods(podTemplate={"spec": {"containers": [patch, {"name": "side", "image": "s"}], "volumes": None}})
    assert [port["containerPort"] for port in main(pod)["ports"]] == [21100, 9]
    assert (main(pod)["volumeMounts"], "volumes" in pod["spec"], len(pod["spec"]["containers"])) == ([], False, 2)


def test_settings_are_inherited_going_down_but_a_router_gets_only_the_pools():
    def layer(name, **more):
        env = [{"name": "WHO", "value": name}, {"name": name, "value": "1"}]
        return {"env": env, "podTemplate": {"spec": {"tolerations": [{"key": name}]}}, **more}

    engine = {"name": "e", "gpus": 2, **layer("E", args=["--second"], resources={"limits": {"cpu": 2}})}
    model = {"name": "m", "path": "/m", "runtime": "llamacpp", "image": "i", "engines": [engine]}
    model |= layer("M", args=["--first"], resources={"limits": {"cpu": 1, "memory": "1Gi"}})
    engine, router = render(models=[model], **layer("S", gpuResource="amd.com/gpu"))
    assert main(engine)["args"][-2:] == ["--first", "--second"]
    assert main(engine)["resources"] == {"limits": {"cpu": "2", "memory": "1Gi", "amd.com/gpu": "2"}}
    assert [(v["name"], v["value"]) for v in main(engine)["env"][1:]] == [
        ("WHO", "E"),
        ("S", "1"),
        ("M", "1"),
        ("E", "1"),
    ]
    assert [[t["key"] for t in pod["spec"]["tolerations"]] for pod in (engine, router)] == [["S", "M", "E"], ["S"]]
    assert (main(router)["image"], "resources" in main(router)) == ("i", False)


@pytest.mark.parametrize(("kind", "prefix"), [("addrs", ""), ("urls", "http://")])
def test_engine_addresses_become_one_argument_each(kind, prefix):
    engines = [{"name": "e", "replicas": 2, "stableAddresses": True}]
    model = {"name": "m", "path": "/m", "runtime": "llamacpp", "image": "i", "engines": engines}
    trainer = render(models=[model], workers=[{"name": "t", "image": "i", "args": [f"$(models.m.{kind})"]}])[-1]
    assert main(trainer)["args"] == [
        f"{prefix}p-m-e-0-0.p-m-e-pods.ns.svc:21100",
        f"{prefix}p-m-e-1-0.p-m-e-pods.ns.svc:21101",
    ]
