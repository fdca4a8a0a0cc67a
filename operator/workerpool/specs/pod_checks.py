"""Whether a group's pod can still work once the user's `command`, `args` and `podTemplate` are merged into it.

Each check refuses only what cannot run, so that no running pool becomes invalid. What has one clear meaning, such as a
probe on an engine's usual port, is not refused but corrected, in `manifests/corrections.py`.
"""

import json
import re
import shlex
from collections.abc import Iterator

from workerpool.api import names
from workerpool.specs import placeholders, template
from workerpool.specs.group import GroupSpec

SHELL = re.compile(r"(.*/)?(ba|da|a|z)?sh")
SCRIPT_FOLLOWS = re.compile(r"-[a-z]*c[a-z]*")
READS_ARGUMENTS = re.compile(r"\$\{?[@*0-9]")
PROGRAM_AND_ARGUMENT = re.compile(r"[\w.-]+ +\S")  # A path may have a space in it.
PLAIN_WORD = re.compile(r"[\w./]")  # A variable may turn out to be a flag.
FLAG_AND_VALUE = re.compile(r"--?[A-Za-z][\w.-]*\s")


def problems(group: GroupSpec) -> Iterator[str]:
    """The group's templates must be well-formed."""
    settings = group.settings
    if settings.group.command:
        yield from _joined_command(group)
        yield from _shell_problems(group)
    if group.component == "engine":
        yield from _misplaced_words(group)
    if settings.args:
        yield from _joined_arguments(group)
    if settings.templates:
        yield from _containers_without_image(group)
        yield from _probe_placeholders(group)


def _joined_command(group: GroupSpec) -> Iterator[str]:
    if PROGRAM_AND_ARGUMENT.match(first := group.settings.group.command[0]):
        yield f"{group.settings.path}.command[0]: {_several_words(first)}"


def _misplaced_words(group: GroupSpec) -> Iterator[str]:
    """A Deployment names the model or a subcommand before its flags. Here that word would belong to no flag."""
    settings = group.settings
    launcher = list(group.sample_launch.launcher)
    command = settings.group.command or launcher
    if not launcher:
        return

    if command[: len(launcher)] != launcher:
        if command == launcher[: len(command)]:
            yield (
                f"{settings.path}.command: the generated arguments would come before the rest of {' '.join(launcher)}; "
                "remove command, and keep only flags in args"
            )
        return

    cause = "would be a stray argument, since the operator gives the command and the model's path; remove it"
    after = command[len(launcher) :]
    if after and PLAIN_WORD.match(after[0]):
        yield f"{settings.path}.command[{len(launcher)}]: {after[0][:80]} {cause}"
    for path, layer in settings.container_layers:
        if layer.args:  # The words of later layers may be the value of this one's last flag.
            if PLAIN_WORD.match(layer.args[0]):
                yield f"{path}.args[0]: {layer.args[0][:80]} {cause}"
            return


def _shell_problems(group: GroupSpec) -> Iterator[str]:
    """Generated flags follow the command, and a shell passes them on only if its script says so."""
    launch = group.sample_launch
    shell, after_flag = _shell_and_script(group)
    if not launch.flags or not shell:
        return

    cause = _how_arguments_are_lost(group, after_flag)
    if cause:
        working = json.dumps([*shell, f'exec {" ".join(launch.launcher)} "$@"', "--"])
        yield f"{group.settings.path}.command: {cause}; remove command and put your flags in args, or write {working}"


def drops_arguments(group: GroupSpec) -> bool:
    """Whether the group's command is a shell's script that never reads the generated arguments."""
    _, after_flag = _shell_and_script(group)
    return bool(after_flag) and not READS_ARGUMENTS.search(after_flag[0])


def _shell_and_script(group: GroupSpec) -> tuple[list[str], list[str]]:
    """The command up to a shell's `-c`, and the rest. Both are empty for any other command."""
    command = group.settings.group.command
    script_flag = next((i for i, word in enumerate(command) if SCRIPT_FOLLOWS.fullmatch(word)), 0)
    if not any(SHELL.fullmatch(word) for word in command[:script_flag]):
        return [], []
    return command[: script_flag + 1], command[script_flag + 1 :]


def _how_arguments_are_lost(group: GroupSpec, after_flag: list[str]) -> str | None:
    """`after_flag` is what follows the shell's `-c`: the script, and then the name that the shell gives itself."""
    if not after_flag:
        return "the shell would take the first generated argument for its script"

    script, *rest = after_flag
    if not rest:
        program = re.escape(group.sample_launch.launcher[-1])
        if re.search(rf'{program} +"?\$\{{?@', script):
            return 'the shell would take the first generated argument for its own name, and leave it out of "$@"'
    if not READS_ARGUMENTS.search(script) and _cannot_know_its_port(group):
        return "the script drops the generated arguments, so the program would not listen on its port"
    return None


def _cannot_know_its_port(group: GroupSpec) -> bool:
    told = any(name.startswith("ports.") for name in placeholders.used_in(placeholders.group_texts(group)))
    serves = group.component in ("engine", "router")
    return serves and group.settings.host_network and not group.fixed_ports and not told


def _joined_arguments(group: GroupSpec) -> Iterator[str]:
    """Only a generated program is known to take its arguments one word at a time. A script may split them."""
    settings, launcher = group.settings, group.sample_launch.launcher
    if not launcher or settings.group.command[-1:] not in ([], [launcher[-1]]):
        return
    for path, layer in settings.container_layers:
        for i, argument in enumerate(layer.args):
            if FLAG_AND_VALUE.match(argument):
                yield f"{path}.args[{i}]: {_several_words(argument)}"


def _several_words(argument: str) -> str:
    try:
        apart = json.dumps(shlex.split(argument[:200]))[1:-1]
    except ValueError:
        apart = "one list item for each word"
    return f"holds several words, and no shell will split them; write {apart}"


def _containers_without_image(group: GroupSpec) -> Iterator[str]:
    for field, ours in (("containers", names.MAIN_CONTAINER), ("initContainers", names.PREFLIGHT_CONTAINER)):
        merged = group.settings.template_spec.get(field, ())
        lacking = {each["name"] for each in merged if not each.get("image")} - {ours}
        lacking -= {names.WEIGHTS} if group.weights and field == "initContainers" else set()
        lacking -= {names.GUARD} if field == "initContainers" else set()
        rename = f"name it {ours} if it is meant for the main container, or " if field == "containers" else ""
        for path, layer in group.settings.layers:
            for i, container in enumerate(layer.pod_template.spec.get(field) or ()):
                if container["name"] in lacking:
                    yield (
                        f"{path}.podTemplate.spec.{field}[{i}]: {container['name']} would be one more container, "
                        f"and has no image; {rename}give it an image"
                    )


def _probe_placeholders(group: GroupSpec) -> Iterator[str]:
    known = [f"ports.{port.name}" for port in group.ports]
    merged = json.dumps(group.settings.template_spec)
    for path, layer in group.settings.layers:
        for i, container in enumerate(layer.pod_template.spec.get("containers") or ()):
            for probe in template.PROBES:
                for name in placeholders.used(json.dumps(container.get(probe))):
                    if name.startswith("ports.") and name not in known and f"$({name})" in merged:
                        yield (
                            f"{path}.podTemplate.spec.containers[{i}].{probe}: $({name}) is no port of the group "
                            f"{group.name}; " + (f"choose from {', '.join(known)}" if known else "add it under ports")
                        )
