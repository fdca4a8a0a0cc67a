"""What `workerpool render` prints for each example. `make generate` runs this file to write it into `rendered/`."""

from pathlib import Path

import yaml
from typer.testing import CliRunner

from testbed.paths import CHECKOUT
from workerpool.api import names
from workerpool.cli.app import app

EXAMPLES = sorted((CHECKOUT / "examples").glob("*.yaml"))
FOLDER = Path(__file__).with_name("rendered")
SEPARATOR = "---\n"


def render(example):
    """A group's cells differ only in their names and ports, so the first stands for all."""
    command = ["render", str(example), "--namespace=ml", "--image=example/workerpool:1"]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    documents = result.stdout.removeprefix(SEPARATOR).removesuffix("\n").split(f"\n{SEPARATOR}")
    return "".join(f"{SEPARATOR}{text}\n" for text in documents if not is_of_a_later_cell(text))


def is_of_a_later_cell(text):
    labels = yaml.load(text, yaml.CSafeLoader)["metadata"]["labels"]
    return labels.get(names.CELL, "0") != "0"


if __name__ == "__main__":
    for path in FOLDER.glob("*.yaml"):
        path.unlink()
    for path in EXAMPLES:
        (FOLDER / path.name).write_text(render(path))
