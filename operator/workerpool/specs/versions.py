"""Recognises a program that is too old for the command line that the operator gives it."""

import re

from workerpool.specs.group import GroupSpec

# How Python's argparse, Rust's clap and llama.cpp each report a flag that they do not know.
UNKNOWN_FLAGS = re.compile(r"(?:unrecognized arguments:|unexpected argument|invalid argument:) (.*)")


def refused_flags(log: str) -> set[str]:
    return {flag for line in UNKNOWN_FLAGS.findall(log) for flag in re.findall(r"--[\w-]+", line)}


def too_old(group: GroupSpec, log: str) -> str:
    """Continues a sentence about a pod whose log ends by refusing a generated flag. For any other log it is empty."""
    refused = refused_flags(log)
    ours = refused and refused & {str(word).partition("=")[0] for word in group.sample_launch.flags}
    if not ours or not group.program.oldest_version:
        return ""
    return (
        f"runs a program that does not know {', '.join(sorted(ours))}, which the operator passes; "
        f"set {group.settings.path}.image to one with {group.program.oldest_version} or later"
    )
