"""One version names the package, the chart and the image. Under an old tag, an upgrade would keep the old image."""

import re
import subprocess
import tomllib

import yaml

from testbed import paths
from testbed.artifacts import releases

CRD = "crds/workerpools.workerpool.dev.yaml"
# Our image's tag, the chart's label, the overlay's tag, and a wheel's or a packaged chart's name.
MENTION = re.compile(r"""(?:\bworkerpool[:-]|app\.kubernetes\.io/version: "?|newTag: "?)(\d+\.\d+\.\d+)""")
PLACES = ("README.md", "docs/*.md", "examples/**/*.yaml", "charts/**/*.yaml")


def now(name):
    return (paths.CHECKOUT / name).read_text()


def last_released(name):
    return subprocess.check_output(["git", "-C", paths.CHECKOUT, "show", f"{releases.RELEASES[-1]}:{name}"], text=True)


def version(read):
    return tomllib.loads(read("pyproject.toml"))["project"]["version"]


def numbers(text):
    return [int(number) for number in text.split(".")]


def test_the_chart_and_the_changelog_have_the_packages_version():
    chart = yaml.safe_load(now("charts/workerpool/Chart.yaml"))
    newest = re.search(r"^## (\d\S*)", now("CHANGELOG.md"), re.MULTILINE)[1]
    assert chart["version"] == chart["appVersion"] == newest == version(now)


def test_the_kustomize_base_the_examples_and_the_docs_name_no_other_version():
    files = [path for place in PLACES for path in paths.CHECKOUT.glob(place)]
    mentions = {(path, found) for path in files for found in MENTION.findall(path.read_text())}
    assert {path.parent.name for path, _ in mentions} >= {"base", "overlay"}
    assert {(path, found) for path, found in mentions if found != version(now)} == set()


def test_a_crd_that_differs_from_the_last_releases_has_a_later_version():
    unchanged = now(CRD) == last_released(CRD)
    later = numbers(version(now)) > numbers(version(last_released))
    assert unchanged or later, "the CRD has changed since the last release; raise the version in pyproject.toml"
