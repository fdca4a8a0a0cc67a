"""A real S3 server, SeaweedFS, behind a relay that counts what it sends."""

import contextlib
import json
import socket
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from testbed import paths
from testbed.artifacts import conda
from testbed.cluster.daemon import Daemon
from testbed.stores.store import Files, Outflow, Server, chunks, relay
from testbed.waiting import wait_for

KEY_ID, KEY = "TESTBEDKEYID", "testbed-secret-access-key"
PRIVATE_BUCKET, PUBLIC_BUCKET = "private", "public"
PORT = 8333  # The server also takes its other usual ports on the loopback, so a sandbox has room for one.
IDENTITIES = [
    {"name": "owner", "credentials": [{"accessKey": KEY_ID, "secretKey": KEY}], "actions": ["Admin"]},
    {"name": "anonymous", "actions": [f"Read:{PUBLIC_BUCKET}", f"List:{PUBLIC_BUCKET}"]},
]


class S3:
    """For real nodes, `host` is `network.GATEWAY`. `outflow` counts and controls all that it sends, headers too."""

    def __init__(self, host: str = "127.0.0.1") -> None:
        self.outflow = Outflow()
        self._host = host
        self._started = contextlib.ExitStack()
        self.client: Any = botocore.session.get_session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=f"http://127.0.0.1:{PORT}",
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=KEY,
            config=Config(request_checksum_calculation="when_required", retries={"max_attempts": 0}),
        )

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as started:
            data = Path(started.enter_context(tempfile.TemporaryDirectory()))
            (data / "identities.json").write_text(json.dumps({"identities": IDENTITIES}))
            flags = [f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
            flags += ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.port=8334", "-volume.minFreeSpace=0"]
            flags += ["-s3", f"-s3.port={PORT}", f"-s3.config={data}/identities.json", "-s3.port.iceberg=0"]
            flags += [f"-filer.localSocket={data}/filer.sock", f"-s3.localSocket={data}/s3.sock"]
            log = paths.new_run_folder("s3") / "seaweedfs.log"
            server = Daemon([conda.s3_server(), "server", *flags], log)
            started.callback(server.kill)
            wait_for(lambda: self._create_buckets(server), f"the S3 server; see {log}", 180)
            front = started.enter_context(Server((self._host, 0), self._relay))
            front.daemon_threads = True
            threading.Thread(target=front.serve_forever, args=[0.05], daemon=True).start()
            started.callback(front.shutdown)
            self.url = f"http://{self._host}:{front.server_address[1]}"
            self._started = started.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.outflow.stop_at = None
        self._started.close()

    def publish(self, prefix: str, files: Files, *, bucket: str = PRIVATE_BUCKET) -> str:
        """Adds the files, and returns their `s3://` path."""
        for name, content in files.items():
            self.client.put_object(Bucket=bucket, Key=f"{prefix}/{name}", Body=b"".join(chunks(content)))
        return f"s3://{bucket}/{prefix}"

    def upload_in_parts(self, key: str, parts: Sequence[bytes]) -> None:
        where = {"Bucket": PRIVATE_BUCKET, "Key": key}
        where["UploadId"] = self.client.create_multipart_upload(**where)["UploadId"]
        uploaded = [
            {"PartNumber": number, "ETag": self.client.upload_part(**where, PartNumber=number, Body=part)["ETag"]}
            for number, part in enumerate(parts, 1)
        ]
        self.client.complete_multipart_upload(**where, MultipartUpload={"Parts": uploaded})

    def variables(self, key: str | None = KEY) -> dict[str, str]:
        """What leads a download here, and keeps it from asking a cloud's metadata service for credentials."""
        keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": key} if key else {}
        return {"AWS_ENDPOINT_URL": self.url, "AWS_EC2_METADATA_DISABLED": "true"} | keys

    def _create_buckets(self, server: Daemon) -> bool:
        server.check()
        try:
            existing = {bucket["Name"] for bucket in self.client.list_buckets()["Buckets"]}
            for bucket in {PRIVATE_BUCKET, PUBLIC_BUCKET} - existing:
                self.client.create_bucket(Bucket=bucket)
        except (BotoCoreError, ClientError) as error:
            raise OSError(error) from error
        return True

    def _relay(self, client: socket.socket, *_: object) -> Any:
        relay(client, PORT, self.outflow)
