"""`workerpool logs --job`: the Ray job's output, from the head's dashboard by way of the API server."""

import asyncio
import base64
import json
from collections import deque
from itertools import dropwhile
from urllib.parse import quote

from workerpool.api.ray import Ray
from workerpool.api.status import JobStatus
from workerpool.cli.cluster import POLL_SECONDS, LivePool, persistently, read_pool
from workerpool.cli.output import fail, print_json, say, warn
from workerpool.controller.clients.ray import LOG_LINES
from workerpool.kube.client import Api, ApiError
from workerpool.plan.core.observed.cells import find
from workerpool.specs import ray

TOKEN_HEADER = "X-Ray-Authorization"  # The API server keeps `Authorization` for itself.


class Output:
    """One attempt's output. Ray always sends it from its beginning, so this counts what has been printed."""

    def __init__(self, job: JobStatus, tail: int | None, as_json: bool) -> None:
        self.submission_id, self.tail, self._as_json = job.submission_id or "", tail, as_json
        self.taken, self.ended = 0, False
        self._unfinished_line, self._latest_lines = "", deque[str](maxlen=2 * LOG_LINES)

    def add(self, text: str, offset: int = 0) -> None:
        fresh = text[max(0, self.taken - offset) :]
        self.taken += len(fresh)
        *lines, self._unfinished_line = (self._unfinished_line + fresh).split("\n")
        self._print(lines)

    def end(self, kept: str = "") -> None:
        """`kept` is the end of the log from the status, which may overlap with what Ray has sent."""
        if kept:
            self._print(list(dropwhile(self._latest_lines.__contains__, kept.rstrip("\n").split("\n"))))
        elif self._unfinished_line:
            self._print([self._unfinished_line])
        self._unfinished_line, self.ended = "", True

    def _print(self, lines: list[str]) -> None:
        self._latest_lines.extend(lines)
        for line in lines if self.tail is None else lines[max(0, len(lines) - self.tail) :]:
            if self._as_json:
                print_json({"submissionId": self.submission_id, "text": line}, one_line=True)
            else:
                say("\n".join(line.strip("\r").split("\r")))
        self.tail = None


async def show(api: Api, live: LivePool, follow: bool, tail: int | None, as_json: bool) -> None:
    if follow:
        await _follow(api, live, tail, as_json)
    elif not (job := _begun(live)):
        fail([f"the job has not begun; add --follow to wait for it, or see `workerpool status {live.pool.name}`"])
    elif not _path(live, job) and not job.log_tail:
        fail([f"the Ray head that ran {job.submission_id} is gone, and its log with it"])
    else:
        await _print_the_rest(api, live, job, Output(job, tail, as_json))


async def _follow(api: Api, live: LivePool, tail: int | None, as_json: bool) -> None:
    """Prints one attempt after another, until the job has succeeded or failed for good."""
    pool = live.pool
    output = None
    last_error = ""
    if not _begun(live):
        warn("waiting for the job to begin")

    while True:
        job = _begun(live)
        if job:
            if output is None:
                output = Output(job, tail, as_json)
            elif output.submission_id != job.submission_id:
                output.end()
                warn(f"attempt {job.attempt} has begun, as {job.submission_id}")
                output = Output(job, None, as_json)

            try:
                await _print_what_is_new(api, live, job, output)
            except ApiError as error:
                if not error.transient:
                    raise
                if str(error) != last_error:
                    warn(f"{error}; trying again")
                last_error = str(error)
            if job.finished and output.ended:
                return

        await asyncio.sleep(POLL_SECONDS)
        live = await persistently(lambda: read_pool(api, pool.namespace, pool.name))


async def _print_what_is_new(api: Api, live: LivePool, job: JobStatus, output: Output) -> None:
    if job.state == "Running":
        await _print_while_it_runs(api, live, job, output)
    elif not output.ended:
        await _print_the_rest(api, live, job, output)


def _begun(live: LivePool) -> JobStatus | None:
    """The job's status, once Ray has had an attempt of the run that the spec asks for."""
    written = live.spec.get("ray", {}).get("job")
    if not written:
        fail([f"{live.title} has no spec.ray.job"])

    job = live.status.job
    if not job or job.run_id != written.get("runId", ""):
        return None
    if not job.attempt or job.state == "Submitting":
        return None
    return job


async def _print_the_rest(api: Api, live: LivePool, job: JobStatus, output: Output) -> None:
    """The status stands in for a job that never started, and for a head that `shutdownAfterFinish` took too soon."""
    kept = (job.log_tail or "") if job.state != "Running" else ""  # Otherwise it is an earlier attempt's.
    if not (path := _path(live, job)):
        rest = "here is the end that the status kept" if kept else "its last lines may be missing"
        warn(f"the Ray head that ran {job.submission_id} is gone, and its log with it; {rest}")
    elif log := await _whole_log(api, live, path):
        output.add(log)
        kept = ""
    output.end(kept)


async def _print_while_it_runs(api: Api, live: LivePool, job: JobStatus, output: Output) -> None:
    if not (path := _path(live, job)):
        return
    if output.tail is not None:
        output.add(await _whole_log(api, live, path))
    offset = 0
    async for text in api.messages("Pod", live.pool.namespace, f"{path}/tail", await _token_header(api, live)):
        output.add(text, offset)
        offset += len(text)


async def _whole_log(api: Api, live: LivePool, path: str) -> str:
    chunks = api.stream("Pod", live.pool.namespace, path, await _token_header(api, live))
    answer = b"".join([chunk async for chunk in chunks])
    try:
        return str(json.loads(answer)["logs"])
    except (ValueError, KeyError, TypeError):
        fail([f"the Ray head did not answer with a log: {answer[:200]!r}"])


def _path(live: LivePool, job: JobStatus) -> str | None:
    """Where the log is, under the head's pod. A head that has restarted since the attempt does not know it."""
    cell = find(live.cells, ray.HEAD, 0)
    if not cell or cell.leaving or cell.leader.down or job.head != f"{cell.leader.uid}/{cell.leader.restarts}":
        return None
    port = cell.leader.record.ports["dashboard"]
    return f"{cell.leader.name}:{port}/proxy/api/jobs/{quote(job.submission_id or '', safe='')}/logs"


async def _token_header(api: Api, live: LivePool) -> dict[str, str]:
    cluster = Ray.model_validate({"auth": live.spec["ray"].get("auth", {})})  # The rest may have a mistake.
    if not (secret := ray.token(live.pool, cluster)):
        return {}
    entries = (await api.get("Secret", live.pool.namespace, secret.name)).get("data", {})
    if secret.key not in entries:
        fail([f"the Secret {secret.name} has no key {secret.key}, which should hold Ray's token"])
    return {TOKEN_HEADER: f"Bearer {base64.b64decode(entries[secret.key]).decode(errors='replace').strip()}"}
