"""Two commands that need no operator. tests/e2e/test_tutorial.py runs them against real replicas and kubelets."""

import asyncio
import json

from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.config import load_kube_config

from testbed.drivers.command import Command, with_role
from testbed.drivers.pools import Pool
from workerpool.cli import keys_secret
from workerpool.kube.client import Api

MODEL = {"name": "m", "path": "/m", "runtime": "vllm", "image": "e:1", "engines": [{"name": "e"}]}


def test_keys_that_are_added_at_once_are_all_kept_and_a_rotation_leaves_the_newest(sim):
    async def add_together(keys):
        configuration = Configuration()
        await load_kube_config(str(sim.kubeconfig), client_configuration=configuration)
        api = Api(configuration, sim.namespace)
        secret = await keys_secret.read(api, sim.namespace, "keys")
        await asyncio.gather(*(keys_secret.edit(api, secret, "ide", lambda old, k=key: [*old, k]) for key in keys))
        stored = await keys_secret.read(api, sim.namespace, "keys")
        await api.close()
        return stored.clients

    Pool(sim, endpoint={"keysSecret": "keys"}, models=[MODEL])
    old = [f"sk-{number}" for number in range(6)]
    assert sorted(asyncio.run(add_together(old))["ide"]) == old

    run = Command(sim.kubeconfig)
    [newest] = run("keys", "add", "pool", "ide").splitlines()
    revoked = json.loads(run("keys", "revoke", "pool", "ide", "--keep-newest", "-o", "json"))
    assert sorted(revoked["ids"]) == sorted(map(keys_secret.id_of, old))
    assert run("keys", "list", "pool").splitlines()[1].split() == ["ide", keys_secret.id_of(newest)]


def test_check_finds_what_the_cluster_lacks_and_does_not_guess_what_it_may_not_read(sim):
    def states(run):
        done = run.run("workerpool", "check", "-o", "json")
        assert done.returncode == 1, done.stderr
        return {finding["check"]: finding["state"] for finding in json.loads(done.stdout)}

    sim.install_crds()
    sim.kubectl("label", "namespace", sim.namespace, "pod-security.kubernetes.io/enforce=baseline")
    for_anyone = {"Kubernetes": "ok", "Pod Security": "problem", "Disk": "unknown"}
    admin, viewer = Command(sim.kubeconfig), with_role(sim, "view")
    # An earlier test's operator may still be on its way out, so what the administrator sees of that is left open.
    assert (for_anyone | {"CRD": "ok", "GPUs": "problem"}).items() <= states(admin).items()
    assert states(viewer) == for_anyone | dict.fromkeys(("CRD", "Operator", "GPUs", "Ports"), "unknown")
