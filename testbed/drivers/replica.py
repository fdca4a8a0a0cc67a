"""One replica of the endpoint as a local process, with folders in place of its ConfigMap and Secrets."""

import sys
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from testbed.cluster.control_plane import free_port
from testbed.cluster.daemon import Daemon
from testbed.waiting import wait_for
from workerpool.api.endpoint_table import FILE_NAME, PUSH_PATH, TRAFFIC_PATH, Receipt, Route, Table, Traffic
from workerpool.specs.routers import known_wording

PUSH_TOKEN = "the-operators-token"


def table(
    urls: Mapping[str, str | Route],
    version: int = 1,
    hold_seconds: int = 60,
    uid: str = "uid",
    **fields: Any,
) -> Table:
    routes = {name: Route(model=name, url=to) if isinstance(to, str) else to for name, to in urls.items()}
    return Table(
        namespace="ns",
        pool="chat",
        uid=uid,
        version=version,
        hold_seconds=hold_seconds,
        routes=routes,
        wording=known_wording(),
        **fields,
    )


def metric(admin_url: str, name: str, **labels: str) -> float:
    """The sum of the samples that have these labels. The name may leave out `workerpool_endpoint_`."""
    with urllib.request.urlopen(f"{admin_url}/metrics", timeout=10) as response:
        families = text_string_to_metric_families(response.read().decode())
    samples = (sample for family in families for sample in family.samples)
    wanted = (name, f"workerpool_endpoint_{name}")
    return sum(sample.value for sample in samples if sample.name in wanted and labels.items() <= sample.labels.items())


class Replica(Daemon):
    def __init__(self, folder: Path, first_table: Table, keys: Mapping[str, str] | None, *flags: str) -> None:
        """With no `keys`, it is open to all."""
        self.port, self.admin_url = free_port(), f"http://127.0.0.1:{(admin_port := free_port())}"
        self.url = f"http://127.0.0.1:{self.port}"
        self.table_file, self.keys, self.engine_keys = folder / FILE_NAME, folder / "keys", folder / "engine-keys"
        self.table_file.write_text(first_table.model_dump_json())
        secrets = {self.keys: keys or {}, self.engine_keys: {}, folder / "push": {"token": PUSH_TOKEN}}
        for secret, entries in secrets.items():
            secret.mkdir()
            for name, value in entries.items():
                (secret / name).write_text(value)
        argv = [
            *(sys.executable, "-m", "workerpool.endpoint", f"--port={self.port}", f"--admin-port={admin_port}"),
            *(f"--table={self.table_file}", f"--push-token={folder / 'push'}", f"--engine-keys={self.engine_keys}"),
            *([] if keys is None else [f"--client-keys={self.keys}"]),
            *flags,
        ]
        super().__init__(argv, folder / "endpoint.log")
        wait_for(self._is_up, "the endpoint to start", 60)

    def push(self, pushed: Table, token: str = PUSH_TOKEN) -> Receipt:
        headers = {"Authorization": f"Bearer {token}"}
        body = pushed.model_dump_json().encode()
        request = urllib.request.Request(self.admin_url + PUSH_PATH, body, headers, method="PUT")
        with urllib.request.urlopen(request, timeout=10) as response:
            return Receipt.model_validate_json(response.read())

    def traffic(self, awaiting: str = "", token: str = PUSH_TOKEN) -> Traffic:
        url = self.admin_url + TRAFFIC_PATH + (f"?awaiting={awaiting}" if awaiting else "")
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
        with urllib.request.urlopen(request, timeout=30) as response:
            return Traffic.model_validate_json(response.read())

    def metric(self, name: str, **labels: str) -> float:
        return metric(self.admin_url, name, **labels)

    def megabytes(self) -> float:
        return self.metric("process_resident_memory_bytes") / 1e6

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def _is_up(self) -> bool:
        self.check()
        return self.megabytes() > 0
