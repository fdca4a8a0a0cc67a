"""The installed operators, as their Deployments describe them."""

from itertools import pairwise

from workerpool.api.schema import Json
from workerpool.cli.cluster import list_all
from workerpool.kube.client import Api

SELECTOR = "app.kubernetes.io/name=workerpool"


async def deployments(api: Api) -> list[Json]:
    return [each for each in await list_all(api, "Deployment", "", SELECTOR) if _arguments(each)[:1] == ["run"]]


def values(deployment: Json, flag: str) -> list[str]:
    """Each value of a flag, whether it is written after `=` or as the next argument."""
    words = [word for argument in _arguments(deployment) for word in argument.split("=", 1)]
    return [value for name, value in pairwise(words) if name == flag]


def last(deployment: Json, flag: str) -> str | None:
    given = values(deployment, flag)
    return given[-1] if given else None


def container(deployment: Json) -> Json:
    return dict(deployment["spec"]["template"]["spec"]["containers"][0])


def _arguments(deployment: Json) -> list[str]:
    return list(container(deployment).get("args", ()))
