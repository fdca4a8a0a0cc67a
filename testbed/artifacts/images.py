"""Builds the two images that nodes start with, and lists what is mounted into containers of the thin one."""

import hashlib
import io
import json
import os
import platform
import sys
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from testbed import paths, tools
from testbed.artifacts import conda, model
from testbed.cluster.client import Object

IMAGE = "localhost/workerpool-testbed:1"
PAUSE_IMAGE = "localhost/workerpool-pause:1"
MODEL = f"/models/{model.MODEL_FILE}"
# Only containers whose image has this file get the mounts, and those that the file lists. Any other image runs from its
# own files.
WANTS_MOUNTS = ".testbed-mounts"
LIBRARY_FOLDERS = [Path("/", name) for name in ("bin", "sbin", "lib", "lib64")]
CREATED = "2000-01-01T00:00:00Z"
STANDINS = paths.CHECKOUT / "testbed" / "standins"

# A file's content, a symbolic link's target, or a folder's mode.
Entry = bytes | Path | int


def write_pause_image(target: Path) -> None:
    files: dict[str, Entry] = {"sleep": tools.path("busybox").read_bytes()}
    write_archive(target, PAUSE_IMAGE, files, {"Entrypoint": ["/sleep", str(2**31 - 1)], "User": "65535:65535"})


def write_thin_image(
    target: Path,
    variables: Mapping[str, str],
    tag: str = IMAGE,
    llama_folder: str = "tools",
    folders: Sequence[Path] = (),
    settings: Object | None = None,
) -> None:
    """`folders` are further folders of the machine that the image seems to hold. `settings` are such as `User`."""
    files: dict[str, Entry] = {
        WANTS_MOUNTS: json.dumps([_read_only(folder, str(folder)) for folder in folders]).encode(),
        "etc": 0o755,
        "etc/passwd": b"root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n",
        "etc/group": b"root:x:0:\nnogroup:x:65534:\n",
        "etc/nsswitch.conf": b"hosts: files dns\n",
        "tmp": 0o1777,
        llama_folder: 0o755,
        f"{llama_folder}/llama-server": tools.path("llama-server"),
    }
    files |= {folder.name: folder.readlink() for folder in LIBRARY_FOLDERS if folder.is_symlink()}
    search_path = [STANDINS / "bin", Path(sys.executable).parent, "/tools", "/usr/bin", "/usr/sbin", "/bin", "/sbin"]
    environment = {
        "PATH": os.pathsep.join(map(str, search_path)),
        "PYTHONPATH": os.pathsep.join(map(str, [STANDINS / "site", paths.CHECKOUT])),
        "PYTHONUNBUFFERED": "1",
        "HOME": "/tmp",
        "LANG": "C.UTF-8",
        "USER": "testbed",  # For programs that ask who they are, under a user id that has no name.
        **variables,
    }
    config = {"Env": [f"{name}={value}" for name, value in environment.items()], "Cmd": ["sleep", "infinity"]}
    write_archive(target, tag, files, config | (settings or {}))


def mounts() -> Sequence[Object]:
    """Programs keep their own paths, which scripts and libraries have written into them."""
    same_place = [
        *(folder for folder in LIBRARY_FOLDERS if not folder.is_symlink()),
        *map(Path, ("/usr", "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs", sys.base_prefix, sys.prefix)),
        *(link.parent.parent for link in _links_to_interpreter()),
        conda.programs(),
        paths.CHECKOUT / "operator",
        paths.CHECKOUT / "testbed",
    ]
    outermost = [path for path in same_place if not any(other in path.parents for other in same_place)]
    sources = {str(path): path for path in outermost if path != Path("/")}
    sources |= {MODEL: model.gguf_file(), "/examples": paths.CHECKOUT / "examples"}
    return [_read_only(source, destination) for destination, source in sources.items() if source.exists()]


def _read_only(source: Path, destination: str) -> Object:
    return {"destination": destination, "source": str(source), "type": "bind", "options": ["rbind", "ro"]}


def _links_to_interpreter() -> list[Path]:
    """The virtual environment's python may reach the real one by way of other folders."""
    chain = [Path(sys.executable)]
    while chain[-1].is_symlink():
        chain.append(Path(os.path.normpath(chain[-1].parent / chain[-1].readlink())))
    return [link for link in chain if link.parent not in LIBRARY_FOLDERS]


def write_archive(target: Path, tag: str, files: Mapping[str, Entry], config: Object) -> None:
    layer = _tar(files)
    description = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine()),
        "os": "linux",
        "config": config,
        # buildah wants an entry for each layer, and finds nothing in its cache unless they have a time.
        "created": CREATED,
        "history": [{"created": CREATED, "created_by": "testbed"}],
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    documents = {"config.json": json.dumps(description).encode(), "manifest.json": json.dumps(manifest).encode()}
    target.write_bytes(_tar({"layer.tar": layer, **documents}))


def copy_archive(source: Path, target: Path, tag: str, variables: Mapping[str, str]) -> None:
    """The same image under another name, and with more variables."""
    with tarfile.open(source) as archive:
        files = {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
    [manifest] = json.loads(files["manifest.json"])
    description = json.loads(files.pop(manifest["Config"]))
    description["config"]["Env"] += [f"{name}={value}" for name, value in variables.items()]
    manifest |= {"Config": "config.json", "RepoTags": [tag]}
    documents = {"config.json": json.dumps(description).encode(), "manifest.json": json.dumps([manifest]).encode()}
    target.write_bytes(_tar({name: files[name] for name in manifest["Layers"]} | documents))


def _tar(entries: Mapping[str, Entry]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, entry in entries.items():
            member = tarfile.TarInfo(name)
            if isinstance(entry, bytes):
                member.size, member.mode = len(entry), 0o755
            elif isinstance(entry, Path):
                member.type, member.linkname = tarfile.SYMTYPE, str(entry)
            else:
                member.type, member.mode = tarfile.DIRTYPE, entry
            archive.addfile(member, io.BytesIO(entry) if isinstance(entry, bytes) else None)
    return buffer.getvalue()
