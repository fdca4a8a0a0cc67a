"""The core of the plan knows no feature. import-linter checks its imports, and this checks its words."""

import re
from pathlib import Path

import pytest

from workerpool.plan import core

FEATURE = re.compile(
    r"canar|promot|autoscal|adapter|weight|download|trainer|(?<![a-z])(lora|h[au]ng|job)", re.IGNORECASE
)


@pytest.mark.parametrize("line", ["memory.job", "FORGIVEN_HANG_SECONDS", '"Hung"', "has_canary", "# the autoscaler"])
def test_the_search_finds_a_feature(line):
    assert FEATURE.search(line)


def test_the_core_names_no_feature():
    files = sorted(Path(core.__file__).parent.rglob("*.py"))
    assert files
    found = []
    for file in files:
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if FEATURE.search(line):
                found.append(f"{file}:{number}: {line.strip()}")
    assert found == []
