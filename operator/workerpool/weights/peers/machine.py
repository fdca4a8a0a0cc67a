"""Names the kind of machine that compiled code is good for. The container has no GPU, so it asks the kernel."""

import contextlib
import hashlib
import os
from pathlib import Path

ACCELERATORS = ("0x03", "0x12")  # PCI's classes of display controllers and processing accelerators
DRIVERS = ("nvidia", "amdgpu")


def kind(root: Path = Path("/")) -> str:
    """A digest of the GPUs' models, their driver's version, and the instructions that the processor has."""
    facts = {os.uname().machine}
    for device in root.glob("sys/bus/pci/devices/*"):
        if _text(device / "class").startswith(ACCELERATORS):
            facts.add(f"{_text(device / 'vendor')}:{_text(device / 'device')}")
    for driver in DRIVERS:
        facts.add(f"{driver} {_text(root / 'sys/module' / driver / 'version')}")
    for line in _text(root / "proc/cpuinfo").splitlines():
        if line.startswith(("flags", "Features")):
            facts.add(line)
    return hashlib.sha256("\n".join(sorted(facts)).encode()).hexdigest()


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text().strip()
    return ""
