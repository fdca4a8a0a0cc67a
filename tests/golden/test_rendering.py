"""A change to what the operator writes shows in the commit's diff. If it is meant, run `make generate`."""

import pytest

from tests.golden.rendering import EXAMPLES, FOLDER, render


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_renders_as_its_golden_file(example):
    assert render(example) == (FOLDER / example.name).read_text()
