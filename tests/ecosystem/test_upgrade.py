"""The upgrade of docs/install.md: Helm, the last release's chart and code, today's image, and real nodes under load."""

import contextlib
import tomllib

import pytest

from testbed import paths
from testbed.artifacts import images, operator_image, releases
from testbed.cluster.client import condition
from testbed.drivers import helm
from testbed.drivers.load import Load
from testbed.drivers.pools import Pool
from testbed.standins import IDENTITY
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, chat, model, service_url
from tests.e2e.test_access import KEY, PATIENCE, create_keys
from tests.e2e.test_helm import CRD

LAST = releases.RELEASES[-1]

pytestmark = pytest.mark.timeout(900)


def image_of(source):
    version = tomllib.loads((source / "pyproject.toml").read_text())["project"]["version"]
    return f"{operator_image.REPOSITORY}:{version}"


@pytest.fixture
def system(real, tmp_path):
    """The operator's namespace, in a cluster with no CRD. Each version's image has the tag that its chart asks for."""
    release = releases.install(LAST)
    old = tmp_path / "old.tar"
    settings = {"Entrypoint": ["workerpool"], "User": "65532:65532"}
    variables = {"PATH": f"{release}/venv/bin"}
    images.write_thin_image(old, variables, image_of(releases.source(LAST)), folders=[release], settings=settings)
    real.import_image(old)

    new = tmp_path / "new.tar"
    images.copy_archive(operator_image.archive(), new, image_of(paths.CHECKOUT), {})
    real.import_image(new)

    real.kubectl("delete", "crd", CRD)
    namespace = real.create_namespace(labels=helm.RESTRICTED)
    yield namespace
    helm.uninstall(real, namespace)


def running_images(real, labels, namespace=None):
    return {pod["spec"]["containers"][0]["image"] for pod in real.list("pods", labels, namespace=namespace)}


def engines(pool):
    """Each engine's UID, address and restart count."""
    found = {}
    for pod in pool.pods(component="engine").values():
        [container] = pod["status"]["containerStatuses"]
        found[pod["metadata"]["uid"]] = pod["status"]["podIP"], container["restartCount"]
    return found


def test_the_documented_upgrade_restarts_no_engine_and_fails_no_request(real, system):
    reach = f"--kubeconfig={real.kubeconfig}", f"--namespace={system}"
    old_chart = releases.source(LAST) / "charts" / "workerpool"
    helm.run("install", "workerpool", old_chart, *reach, f"--set=image.repository={operator_image.REPOSITORY}")
    wait_for(lambda: real.list("workerpools") == [], "the CRD", PATIENCE)

    # The real vllm-router refuses the last release's command, so no model has it.
    create_keys(real)
    models = [model("a", "sglang", {"name": "e", "replicas": 2}), model("b", "sglang")]
    keyed = Pool(real, "keyed", env=IDENTITY, endpoint={"keysSecret": "keys"}, models=models)
    plain = Pool(real, "plain", env=IDENTITY, models=[model("c", "vllm", router={"kind": "sglang"})])
    pools = keyed, plain
    for pool in pools:
        pool.settled(PATIENCE)
    before = [engines(pool) for pool in pools]

    with contextlib.ExitStack() as stack:
        loads = {}
        for service, name in (("keyed", "a"), ("keyed", "b"), ("keyed-a", "a"), ("plain-c", "c")):
            url = service_url(real, service)
            wait_for(lambda url=url, name=name: call(f"{url}/v1/chat/completions", chat(name), KEY), service, PATIENCE)
            load = Load(url, name, clients=3, seconds=[1, 10, 100], prompt="pace=0.1", key=KEY)
            loads[service, name] = stack.enter_context(load)

        helm.run("upgrade", "workerpool", helm.CHART, *reach, "--reset-then-reuse-values")

        new = {image_of(paths.CHECKOUT)}
        wait_for(lambda: running_images(real, "", system) == new, "only new operators", PATIENCE)
        wait_for(lambda: running_images(real, "workerpool.dev/endpoint") == new, "only new endpoints", PATIENCE)
        for pool in pools:
            pool.until(lambda body: condition(body, "Guarded")["reason"] == "RestartNeeded", "taken over", PATIENCE)
            pool.settled(PATIENCE)
        loads["keyed", "a"].await_answers(keyed.pods(component="engine", model="a"))

    print({target: len(load.streams) for target, load in loads.items()}, sorted(keyed.pods()))
    assert {target: load.flaws() for target, load in loads.items() if load.flaws()} == {}
    assert all(load.streams for load in loads.values())
    assert [engines(pool) for pool in pools] == before
    assert not [write for write in real.writes(f"system:serviceaccount:{system}:workerpool") if write.code == 403]
