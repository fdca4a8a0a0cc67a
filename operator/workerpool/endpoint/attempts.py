"""Sends one request to the revisions of its model, by the table as it is at each attempt.

During a release, a request that its own revision does not answer is put to the other. That spares the client, and tells
a fault of the revision from a bad request, which fails at both.
"""

import asyncio
from dataclasses import dataclass

from workerpool.api.endpoint_table import Route
from workerpool.endpoint import usage
from workerpool.endpoint.adapters import Renamer
from workerpool.endpoint.config import Config
from workerpool.endpoint.engines.dispatch import Destination, Dispatch
from workerpool.endpoint.failures import AttemptFailure
from workerpool.endpoint.inference import Inference
from workerpool.endpoint.metrics import Meter
from workerpool.endpoint.releases import Assignment, Releases
from workerpool.endpoint.results import Sample
from workerpool.endpoint.sending import Reply

# After this many failures at the canary, a request waits for the stable revision alone.
MAX_CANARY_FAILURES = 3
# These are about the endpoint's own key, or about the engine's load.
NOT_ABOUT_THE_REQUEST = (401, 408, 429)


@dataclass(frozen=True)
class Answer:
    reply: Reply
    renamer: Renamer | None  # for an adapter or an alias
    sample: Sample | None = None  # during a release, if the request's own revision began to answer it


Outcome = Answer | AttemptFailure


class Attempts:
    def __init__(self, config: Config, dispatch: Dispatch, releases: Releases, inference: Inference, meter: Meter):
        self._config, self._dispatch, self._releases = config, dispatch, releases
        self._inference, self._meter = inference, meter
        self._canary_failures = 0
        self._is_first = True

    def urls(self) -> list[str]:
        """The Services that the request could go to now."""
        route = self._config.route(self._inference.name)
        if not route.loaded:
            return []
        return [route.url, *([route.canary.url] if route.canary and self._may_try_canary else [])]

    async def next(self) -> Outcome:
        """A failure is the stable revision's, since the canary's own fails a request only by using up its time."""
        inference = self._inference
        route = self._config.route(inference.name)
        is_first, self._is_first = self._is_first, False
        if route.canary and route.loaded and is_first:
            release = self._releases[route.canary.release]
            return await self._compare(
                release.assign(inference.name, inference.path, inference.body, route.canary.share)
            )
        stable = await self._to_stable()
        if stable is AttemptFailure.UNAVAILABLE and self._may_try_canary:
            return _better(stable, await self._to_canary())
        return stable

    @property
    def _may_try_canary(self) -> bool:
        return self._canary_failures < MAX_CANARY_FAILURES

    async def _compare(self, assignment: Assignment) -> Outcome:
        """A request's first attempt, which is the only one that counts."""
        sample = assignment.sample
        to_own, to_other = self._to_stable, self._to_canary
        if assignment.to_canary:
            to_own, to_other = to_other, to_own

        sample.sending()
        try:
            own = await to_own()
        except asyncio.CancelledError:
            sample.abandoned()
            raise
        if isinstance(own, Answer) and _is_answered(own):
            return Answer(own.reply, own.renamer, sample)
        sample.close()
        if isinstance(own, AttemptFailure) and own is not AttemptFailure.UNAVAILABLE:
            sample.failed()
        if not _needs_other_revision(own, assignment):
            return own

        try:
            other = await to_other()
        except BaseException:
            _discard(own)
            raise
        if _is_answered(other) and (assignment.has_begun or own is not AttemptFailure.UNAVAILABLE):
            sample.failed()
        if assignment.to_canary:
            return _better(stable=other, canary=own)
        return _better(stable=own, canary=other)

    async def _to_stable(self) -> Outcome:
        route = self._config.route(self._inference.name)
        if not route.loaded:
            return AttemptFailure.UNAVAILABLE
        self._meter.revision = "stable" if route.canary else ""
        return await self._send(route, route.url, route.send_as)

    async def _to_canary(self) -> Outcome:
        route = self._config.route(self._inference.name)
        if not route.loaded or not route.canary:
            return AttemptFailure.UNAVAILABLE
        self._meter.revision = "canary"
        outcome = await self._send(route, route.canary.url, route.canary.send_as or route.send_as)
        if outcome is not AttemptFailure.UNAVAILABLE and not _is_answered(outcome):
            self._canary_failures += 1
        return outcome

    async def _send(self, route: Route, url: str, send_as: str | None) -> Outcome:
        outcome = await self._dispatch.send(self._inference, Destination(route, url, send_as), self._meter)
        if isinstance(outcome, AttemptFailure):
            return outcome
        return Answer(*outcome)


def _needs_other_revision(own: Outcome, assignment: Assignment) -> bool:
    if own is AttemptFailure.TIMED_OUT:
        return False
    if assignment.to_canary:
        return True
    if isinstance(own, AttemptFailure):  # A request that may have broken an engine is kept from the canary.
        return own is AttemptFailure.UNAVAILABLE
    # What the stable revision refuses is a bad request.
    return assignment.names_stored_response or not _is_refused(own)


def _better(stable: Outcome, canary: Outcome) -> Outcome:
    """What the client gets when both revisions were tried. The other is discarded."""
    is_final = canary is AttemptFailure.TIMED_OUT or _is_answered(canary)
    if is_final or (stable is AttemptFailure.UNAVAILABLE and _is_refused(canary)):
        _discard(stable)
        return canary
    _discard(canary)
    return stable


def _is_answered(outcome: Outcome) -> bool:
    """vLLM and SGLang send a stream's status first, so even a refusal can come as an event after 200."""
    if isinstance(outcome, AttemptFailure):
        return False
    reply = outcome.reply
    if usage.has_error_event(reply.first_chunk) and reply.can_report_failure:
        return False
    return reply.response.status < 400


def _is_refused(outcome: Outcome) -> bool:
    if isinstance(outcome, AttemptFailure):
        return False
    status = outcome.reply.response.status
    return 400 <= status < 500 and status not in NOT_ABOUT_THE_REQUEST


def _discard(outcome: Outcome) -> None:
    if isinstance(outcome, Answer):
        outcome.reply.response.close()
