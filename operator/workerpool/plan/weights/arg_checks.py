"""What an engine's `args` ask in vain of weights that come from the cache. Every check yields `path: cause; fix`."""

import re
from collections.abc import Iterator, Sequence

from workerpool.api import downloads
from workerpool.specs import flags
from workerpool.specs.flags import Flag
from workerpool.specs.runtimes.description import Runtime
from workerpool.specs.settings import Settings
from workerpool.specs.weight_args import is_outside, names_under, texts

# No official image has such a file where its engine starts, but vLLM looks for template_*.jinja among its own.
_NOT_IN_THE_IMAGE = re.compile(r"(\./)?(?!template_)[-\w.]+\.(jinja2?|json|py)|[-\w.][-\w./]*\.gguf")
_ON_THE_HUB = re.compile(r"hf://[^\s\"',]+")
_FROM_ELSEWHERE = "give it in the engine's own form, such as org/name or --mmproj-url, or mount it with podTemplate"


def problems(runtime: Runtime, path: str, settings: Settings, mounts: Sequence[str]) -> Iterator[str]:
    for field, text in texts(runtime, settings):
        for name in names_under(mounts, text):
            if is_outside(name):
                yield f"{field}: {name} lies outside the folder of path, and only that is mounted; {_FROM_ELSEWHERE}"
    for flag in flags.given(settings):
        yield from _refused(runtime, flag)
        yield from _other_revision(runtime, path, settings, flag)
        if flag.name in runtime.weight_flags.files:
            yield from _unreachable_files(runtime, path, settings, flag, mounts[0])


def _refused(runtime: Runtime, flag: Flag) -> Iterator[str]:
    for written in (flag.name, f"{flag.name}={flag.value}"):
        advice = runtime.weight_flags.refused.get(written)
        if advice:
            yield f"{flag.path}: {written.rstrip('=')} does not work with an hf:// or s3:// path: {advice}"


def _other_revision(runtime: Runtime, path: str, settings: Settings, flag: Flag) -> Iterator[str]:
    # An abbreviation is not looked for, since --tokenizer is a flag of its own.
    instead = runtime.weight_flags.revisions.get(flag.name)
    if instead is None or any(each.name in instead for each in flags.given(settings)):
        return
    location = downloads.locate(path)
    if flag.value == (location.reference or "main"):
        return
    ignored = f"{flag.path}: the engine would ignore {flag.name}, since path says which version is downloaded"
    if location.scheme == "s3":
        yield f"{ignored}; remove it"
    elif instead:
        yield f"{ignored}; remove it, or add {instead[0]}={location.repository}"
    else:
        yield f"{ignored}; remove it, and write path: {path.partition('@')[0]}@{flag.value}"


def _unreachable_files(runtime: Runtime, path: str, settings: Settings, flag: Flag, mount: str) -> Iterator[str]:
    location = downloads.locate(path)
    folder = f"hf://{location.repository}/{location.inside.removesuffix(location.file)}".rstrip("/")
    for value in flag.values:
        if _NOT_IN_THE_IMAGE.fullmatch(value) and _is_plain_official_image(runtime, settings):
            whole = f"{mount}/{value.removeprefix('./')}"
            yield f"{flag.path}: {flag.name} would look for {value} in the image; for the model's file write {whole}"
        for address in _ON_THE_HUB.findall(value):
            if flag.name == runtime.weight_flags.adapters:
                fix = "list it under the model's adapters"
            elif address.startswith(f"{folder}/"):
                fix = f"write {mount}{address.removeprefix(folder).partition('@')[0]}"
            else:
                fix = _FROM_ELSEWHERE
            yield f"{flag.path}: {flag.name} names {address}, and nothing in args is downloaded that way; {fix}"


def _is_plain_official_image(runtime: Runtime, settings: Settings) -> bool:
    """Only then is it known what lies where the engine starts."""
    changed = settings.group.command or any("containers" in each.spec for each in settings.templates)
    return not changed and (not settings.image or runtime.images.includes(settings.image))
