"""Pools of stand-in engines behind the real routers, and a client's view of them."""

import base64
import json
import urllib.request

from testbed.artifacts.images import IMAGE
from testbed.drivers.pools import Pool
from testbed.standins import IDENTITY
from testbed.waiting import wait_for
from workerpool.api.guard import KEY_HEADER


def model(name, runtime, *engines, **fields):
    engines = engines or [{"name": "engine"}]
    return {"name": name, "path": f"org/{name}", "runtime": runtime, "image": IMAGE, "engines": engines, **fields}


def apply(real, pool, *models):
    return Pool(real, pool, env=IDENTITY, models=models)


def start(real, pool, *models, timeout=120):
    apply(real, pool, *models).settled(timeout)


def pods(real, group):
    """Those that are not on their way out."""
    found = real.list("pods", f"workerpool.dev/group={group}")
    return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]


def url(pod):
    ports = {port.get("name"): port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    return f"http://{pod['status']['podIP']}:{ports['http']}"


def service_url(real, name):
    return f"http://{real.get('service', name)['spec']['clusterIP']}:8000"


def pool_key(real, pod):
    """What lets a caller outside the pod's pool use its admin routes."""
    secret = real.get("secret", f"{pod['metadata']['labels']['workerpool.dev/pool']}-access-key")
    return base64.b64decode(secret["data"]["token"]).decode()


def request(address, body=None, token=None, timeout=30, key=None):
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    headers |= {KEY_HEADER: key} if key else {}
    data = None if body is None else json.dumps(body).encode()
    return urllib.request.urlopen(urllib.request.Request(address, data, headers), timeout=timeout)


def call(address, body=None, token=None, timeout=30, key=None):
    with request(address, body, token, timeout, key) as response:
        return json.load(response)


def chat(name, text="Hello", **fields):
    return {"model": name, "messages": [{"role": "user", "content": text}], **fields}


def served_by(base, name):
    """Which stand-ins answered a prompt. A Service may take a moment to reach a pod that has just become ready."""
    answer = wait_for(lambda: call(f"{base}/v1/chat/completions", chat(name, max_tokens=3)), f"an answer from {base}")
    assert answer["choices"][0]["message"]["content"] == "0 1 2 "
    return answer["standin"]


def admin_key(real, router):
    labels = router["metadata"]["labels"]
    secret = real.find("secret", f"{labels['workerpool.dev/pool']}-{labels['workerpool.dev/model']}-router-key")
    return secret and base64.b64decode(secret["data"]["token"]).decode()


def registered(real, router):
    if "miles.router.router" in router["spec"]["containers"][0]["command"]:
        return set(call(f"{url(router)}/list_workers", timeout=5, key=pool_key(real, router))["urls"])
    listed = call(f"{url(router)}/workers", token=admin_key(real, router), timeout=5, key=pool_key(real, router))
    return {worker["url"] for worker in listed["workers"]}
