"""What docs/tutorial.md fetches from the internet, for nodes that have none: llama.cpp's image and a model."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from testbed.artifacts import images, operator_image
from testbed.cluster.real.cluster import RealCluster
from testbed.cluster.real.network import GATEWAY
from testbed.stores.hub import Hub
from workerpool.specs.images import NO_GPU
from workerpool.specs.runtimes import llamacpp

ENGINE_IMAGE = llamacpp.IMAGES.defaults[NO_GPU]
REPOSITORY, FILE = "bartowski/SmolLM2-135M-Instruct-GGUF", "SmolLM2-135M-Instruct-f16.gguf"


@contextlib.contextmanager
def prepared(cluster: RealCluster, model: Path, operator_reference: str) -> Iterator[Hub]:
    """Also loads the operator's image under the given name, with a variable that leads its downloads to the hub."""
    archive = cluster.folder / "tutorial.tar"
    # The nodes share few cores, on which an engine's threads would spin for each other.
    images.write_thin_image(archive, {"LLAMA_ARG_THREADS": "1"}, ENGINE_IMAGE, llama_folder="app")
    cluster.import_image(archive)
    with Hub(GATEWAY) as hub:
        hub.publish(REPOSITORY, {FILE: model})
        images.copy_archive(operator_image.archive(), archive, operator_reference, {"HF_ENDPOINT": hub.url})
        cluster.import_image(archive)
        archive.unlink()
        yield hub
