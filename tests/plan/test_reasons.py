"""Users look a reason up in the docs, so each one that the plan can give has to be there."""

import importlib
from pathlib import Path

import pytest

from workerpool import plan

PLAN = Path(plan.__file__).parent
DOCS = Path(__file__).parents[2] / "docs"
FOLDERS = sorted(".".join(file.parent.relative_to(PLAN).parts) for file in PLAN.rglob("reasons.py"))


def reasons_of(folder: str) -> list[str]:
    module = importlib.import_module(f"{plan.__name__}.{folder}.reasons")
    return [value for name, value in vars(module).items() if name.isupper() and isinstance(value, str)]


def test_the_search_finds_the_reasons():
    assert "core" in FOLDERS
    assert "CrashLoop" in reasons_of("core")


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_reason_is_in_the_docs(folder):
    text = "\n".join(page.read_text() for page in DOCS.rglob("*.md"))
    missing = [reason for reason in reasons_of(folder) if f"`{reason}`" not in text]
    assert missing == []
