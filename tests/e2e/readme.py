"""Follows the README from `helm install` to an answer. Its pool is applied as written, but for the model."""

import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

from testbed.artifacts import images, operator_image
from testbed.artifacts.model import MODEL_REPOSITORY
from testbed.cluster.real.network import GATEWAY
from testbed.drivers import helm
from testbed.sandbox import NO_USAGE_REPORTS
from testbed.stores.hub import Hub
from tests.e2e import pages

BLOCKS = pages.blocks("README.md")
[POOL] = [text for language, text in BLOCKS if language == "yaml"]
[INSTALL] = [text for _, text in BLOCKS if "helm install" in text]
[USE] = [text for _, text in BLOCKS if "kubectl apply" in text]


def follow(real, folder, weights, timeout, engine_variables=None, engine_folders=()):
    """Returns the model's answer. The nodes reach no registry or hub, so they get images under the default names."""
    manifest = folder / "chat.yaml"
    manifest.write_text(re.sub(r"hf://\S+", f"hf://{MODEL_REPOSITORY}", POOL))
    [engine] = default_images(manifest, "engine")
    archive = folder / "image.tar"
    images.write_thin_image(archive, NO_USAGE_REPORTS | (engine_variables or {}), engine, folders=engine_folders)
    real.import_image(archive)

    with Hub(GATEWAY) as hub:
        hub.publish(MODEL_REPOSITORY, weights)
        pushed = re.search(r"docker push (\S+)", INSTALL)[1]
        images.copy_archive(operator_image.archive(), archive, pushed, {"HF_ENDPOINT": hub.url})
        real.import_image(archive)
        # The testbed has applied the CRD before Helm can.
        install = re.search(r"helm install.*?[^\\]$", INSTALL, re.DOTALL | re.MULTILINE)[0]
        script = f"{install} --take-ownership --force-conflicts\ncd {folder}\n{USE}"
        try:
            printed = pages.run(real, script, folder, timeout)
        finally:
            helm.uninstall(real, "workerpool-system")
    return json.loads(printed.splitlines()[-1])["choices"][0]["message"]["content"]


def default_images(manifest, *components):
    rendered = subprocess.check_output([Path(sys.executable).with_name("workerpool"), "render", manifest])
    pods = [body for body in yaml.safe_load_all(rendered) if body["kind"] == "Pod"]
    found = {pod["metadata"]["labels"]["workerpool.dev/component"]: pod["spec"]["containers"][0] for pod in pods}
    return [found[component]["image"] for component in components]
