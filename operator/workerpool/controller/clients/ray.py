"""Submits, follows and stops a Ray job through the REST API of the head's dashboard."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import aiohttp
import msgspec

from workerpool.plan.job.requests import FollowJob, JobReport, Submission

LOG_LINES = 40
LOG_CHARACTERS = 4000
CAUSE_CHARACTERS = 500
# The message of a job whose command failed goes on with these words, and from its next line with the log's last ten.
LOG_IN_MESSAGE = ", last available logs"
# The head waits 10 s for its agent before it answers that it has none.
TIMEOUT = aiohttp.ClientTimeout(total=15, sock_connect=2)
NO_ANSWER = (aiohttp.ClientError, TimeoutError, msgspec.DecodeError, KeyError, TypeError, ValueError)


class ReportedJob(msgspec.Struct):
    """The fields that we read of what Ray says about a job."""

    status: str
    entrypoint: str
    message: str | None = None
    driver_node_id: str | None = None  # It is unset if the job never started.


class TokenRefused(Exception):
    pass


async def follow(http: aiohttp.ClientSession, request: FollowJob, token: str | None) -> JobReport:
    try:
        return await Head(http, request.url, token).follow(request)
    except TokenRefused:
        return JobReport("unreachable", "the Ray head refuses the token; if its Secret changed, delete the Ray pods")
    except NO_ANSWER:
        return JobReport("unreachable", "the Ray head does not answer")


@dataclass(frozen=True)
class Head:
    http: aiohttp.ClientSession
    url: str
    token: str | None

    async def follow(self, request: FollowJob) -> JobReport:
        name = request.submission_id
        status, text = await self._call("GET", f"/api/jobs/{name}")
        if status == HTTPStatus.NOT_FOUND:
            if request.submission:
                return await self._submit(name, request.submission)
            return JobReport("absent")

        job = msgspec.json.decode(text, type=ReportedJob)
        if job.status == "SUCCEEDED":
            return JobReport("succeeded", log_tail=(await self._log_tail(name, job))[-LOG_CHARACTERS:] or None)
        if job.status in ("FAILED", "STOPPED"):
            message = job.message or "the job was stopped"
            log_tail = await self._log_tail(name, job) or message
            return JobReport("failed", _cause(message), log_tail[-LOG_CHARACTERS:], await self._nodes_if_known())
        if request.stop:
            await self._call("POST", f"/api/jobs/{name}/stop")
        return JobReport("running")

    async def _alive_nodes(self) -> int:
        query = {"filter_keys": "state", "filter_predicates": "=", "filter_values": "ALIVE", "limit": 10000}
        _, text = await self._call("GET", "/api/v0/nodes", params=query)
        return len(msgspec.json.decode(text)["data"]["result"]["result"])

    async def _nodes_if_known(self) -> int | None:
        try:
            return await self._alive_nodes()
        except NO_ANSWER:  # The job's failure must be reported even so.
            return None

    async def _submit(self, name: str, submission: Submission) -> JobReport:
        alive = await self._alive_nodes()
        if alive < submission.nodes:
            return JobReport("absent", f"waiting for Ray nodes: {alive} of {submission.nodes} have joined")
        if alive > submission.nodes and not submission.more_nodes_allowed:
            counts = f"it lists {alive} nodes, and the pool has {submission.nodes}"
            return JobReport("absent", f"waiting for Ray to notice a lost node: {counts}")
        job = {"submission_id": name, "entrypoint": submission.entrypoint, "runtime_env": submission.runtime_env}
        status, text = await self._call("POST", "/api/jobs/", json=job)
        if status == HTTPStatus.OK or "already exists" in text:
            return JobReport("running")
        cause = text.strip().rpartition("\n")[2][:CAUSE_CHARACTERS]
        return JobReport("failed" if status == HTTPStatus.BAD_REQUEST else "absent", f"Ray refused the job: {cause}")

    async def _log_tail(self, name: str, job: ReportedJob) -> str:
        """The last lines of the job's log, or the few that its message holds if the log cannot be read."""
        # Ray writes this to a buffer before it starts the command, and flushes it afterwards. So it can be anywhere
        # in the log, and it comes last if the command fails quickly.
        announcement = f"Running entrypoint for job {name}: {job.entrypoint}\n"
        log = await self._read_log(name, job, LOG_LINES + announcement.count("\n"))
        if not log and job.message:
            after_cause = job.message.partition(LOG_IN_MESSAGE)[2]
            log = after_cause.partition("\n")[2]
        return "".join(log.replace(announcement, "").splitlines(keepends=True)[-LOG_LINES:])

    async def _read_log(self, name: str, job: ReportedJob, lines: int) -> str:
        """Asks the State API, which must be told the node. The Jobs API would send all of a training run's log."""
        if not job.driver_node_id:
            return ""
        query = {"submission_id": name, "node_id": job.driver_node_id, "lines": lines}
        try:
            status, text = await self._call("GET", "/api/v0/logs/file", params=query)
        except (aiohttp.ClientError, TimeoutError):  # The job's end must be reported even so.
            return ""
        return text if status == HTTPStatus.OK else ""

    async def _call(self, method: str, path: str, **options: Any) -> tuple[int, str]:
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        async with self.http.request(
            method, self.url + path, headers=headers, allow_redirects=False, timeout=TIMEOUT, **options
        ) as response:
            if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise TokenRefused
            return response.status, await response.text(errors="replace")


def _cause(message: str) -> str:
    """Ray's message goes on with the job's log, or with a traceback whose last line says what went wrong."""
    before_log = message.partition(LOG_IN_MESSAGE)[0]
    cause, *traceback = before_log.strip().split("\n")
    if traceback:
        cause = f"{cause.partition(':')[0]}: {traceback[-1]}"
    return cause[:CAUSE_CHARACTERS].rstrip(".")
