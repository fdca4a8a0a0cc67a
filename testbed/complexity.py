"""Fails if a function is too complex, as radon counts it. Usage: python -m testbed.complexity [PATH...]

Ruff has a rule for this, but it does not count boolean operators, comprehensions or conditional expressions.
"""

import ast
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from radon.visitors import ComplexityVisitor

MOST = 15


def offenders(path: Path) -> Iterator[str]:
    # radon's own report leaves out the methods of nested classes, so each function is given to it by itself.
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        [function] = ComplexityVisitor.from_ast(node).functions
        if function.complexity > MOST:
            yield f"{path}:{node.lineno}: {node.name} has a cyclomatic complexity of {function.complexity}"


def python_files(paths: list[str]) -> list[Path]:
    """Those that git has or would add."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths]
    listed = subprocess.check_output(command, text=True).split("\0")
    return [path for path in map(Path, sorted(listed)) if path.suffix == ".py" and path.exists()]


def main() -> None:
    files = python_files(sys.argv[1:])
    if not files:
        sys.exit("There is no Python file to check.")

    found: list[str] = []
    for path in files:
        found += offenders(path)
    for line in found:
        print(line)
    if found:
        sys.exit(f"Functions over {MOST}: {len(found)}. Unpack them.")
    print(f"No function in {len(files)} files has a cyclomatic complexity over {MOST}.")


if __name__ == "__main__":
    main()
