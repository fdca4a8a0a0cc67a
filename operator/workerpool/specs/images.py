"""Which image a group runs when the pool names none, or names one that cannot run it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from workerpool.specs.settings import Settings

NO_GPU = "cpu"


@dataclass(frozen=True)
class OfficialImages:
    """The images that a runtime's makers publish."""

    defaults: Mapping[str, str] = field(default_factory=dict)
    """The pinned image for each vendor's GPUs, by the domain of their resource, and under NO_GPU for none."""
    routers: Mapping[str, str] = field(default_factory=dict)
    """The kinds of router that some of these images hold, each with how the tags of those images begin."""

    def default(self, gpus: int, settings: Settings) -> str:
        """Empty if there is no default for the group's kind of GPU."""
        vendor = settings.gpu_resource.partition("/")[0]
        return self.defaults.get(NO_GPU if NO_GPU in self.defaults and not gpus else vendor, "")

    def includes(self, image: str) -> bool:
        """Whether an image is one of them, at any tag and on any registry that keeps the repository's path."""
        repository = re.sub(r"(:[^/@]*)?(@.*)?$", "", image)
        paths = (_path(default).partition(":")[0] for default in self.defaults.values())
        return any(f"/{repository}".endswith(f"/{path}") for path in paths)

    def holds(self, image: str, router: str) -> bool:
        """Whether one of these images is known to hold a kind of router. Of a tag such as `latest` nothing is known."""
        tag = image.partition("@")[0].rpartition("/")[2].partition(":")[2]
        return router in self.routers and tag.startswith(self.routers[router])


def mirrored(image: str, mirror: str) -> str:
    """A default image as a mirror holds it: the mirror takes the place of the registry."""
    return f"{mirror.rstrip('/')}/{_path(image)}" if mirror else image


def _path(image: str) -> str:
    """Every default image begins with its registry."""
    return image.partition("/")[2]
