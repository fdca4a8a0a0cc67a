"""Gets a request to an engine: sends it, tries again, and holds it, until a reply begins."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

from workerpool.endpoint.attempts import Answer, Attempts
from workerpool.endpoint.config import Config
from workerpool.endpoint.demand import Demands
from workerpool.endpoint.engines.dispatch import Dispatch
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.failures import AttemptFailure
from workerpool.endpoint.holding import Holding
from workerpool.endpoint.inference import Inference
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.metrics import Meter
from workerpool.endpoint.releases import Releases
from workerpool.endpoint.sending import Reply

# The pause before each further attempt that an engine may have begun. The routers make no attempts of their own.
RETRY_PAUSES = (0, 2)
# The same while the router chooses a dead engine. Together they outlast the health checks that find one.
DEAD_ENGINE_PAUSES = (0, 0, 0.25, 0.5, 1, 2, 4, 4, 4, 4, 4)
MAX_HOLD_PAUSE_SECONDS = 4


class Delivery:
    def __init__(
        self, config: Config, limits: Limits, dispatch: Dispatch, releases: Releases, demands: Demands
    ) -> None:
        self._config, self._dispatch, self._releases, self._demands = config, dispatch, releases, demands
        self._holding = Holding(limits, dispatch.is_ready)

    async def deliver(self, inference: Inference, meter: Meter) -> Answer:
        answer = await self._until_answered(inference, meter)
        refusal = self._in_our_words(answer.reply, inference, meter)
        if refusal:
            answer.reply.response.close()
            meter.is_at_engine = False
            raise refusal
        return answer

    def _in_our_words(self, reply: Reply, inference: Inference, meter: Meter) -> Refusal | None:
        """For a reply that would mislead the client."""
        model, status = inference.asked_as, reply.response.status
        if status == 401:  # It would tell the client that its own key is wrong.
            message = f"The engines of `{model}` refused the endpoint. Check the pool's spec.endpoint.engineKeysSecret."
            return Refusal(502, "engine_key_refused", message)

        service = self._config.table.services.get(meter.url)
        if not service or not service.has_router:
            return None
        advice = "A model that has no router takes whatever its engines do."
        if status in (404, 405) and not reply.first_chunk:
            message = f"The router of `{model}` does not serve {inference.path}. {advice}"
            return Refusal(404, "refused_by_router", message)
        if status in (400, 415, 422) and reply.response.content_type == "text/plain":  # Engines write JSON.
            said = reply.first_chunk[:1024].decode(errors="replace")
            return Refusal(status, "refused_by_router", f"The router of `{model}` refused this: {said}. {advice}")
        return None

    async def _until_answered(self, inference: Inference, meter: Meter) -> Answer:
        attempts = Attempts(self._config, self._dispatch, self._releases, inference, meter)
        outcome = await attempts.next()
        # An engine may die long after a request arrived, so its time to be held counts from its first failure.
        deadline = time.monotonic() + self._config.table.hold_seconds
        pauses = _Pauses(deadline)
        times_unavailable = 0
        while True:
            if outcome is AttemptFailure.UNAVAILABLE:
                if times_unavailable:  # The first time, another router may well have an engine.
                    await self._hold(inference, attempts, deadline, times_unavailable - 1, meter)
                times_unavailable += 1
            elif (pause := pauses.after(outcome)) is not None:
                if isinstance(outcome, Answer):
                    outcome.reply.response.close()
                    meter.is_at_engine = False
                await asyncio.sleep(pause)
            elif isinstance(outcome, Answer):
                return outcome
            else:
                raise _given_up(inference.name, outcome)
            queued = meter.queued_seconds
            outcome = await attempts.next()
            deadline += meter.queued_seconds - queued  # Waiting for room is not waiting for an engine.

    async def _hold(
        self, inference: Inference, attempts: Attempts, deadline: float, times_held: int, meter: Meter
    ) -> None:
        config, name = self._config, inference.name
        model = config.route(name).model
        try:
            async with (
                self._holding.place(model, meter.key, len(inference.body)),
                asyncio.timeout(deadline - time.monotonic()),
            ):
                with meter.held(), self._demands.held(model):
                    # A router can accept connections and still answer 503, so each release waits longer than the last.
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(config.next_table(), min(times_held / 2, MAX_HOLD_PAUSE_SECONDS))
                    while not await self._is_ready(attempts.urls()):
                        pass
        except TimeoutError:
            seconds = config.table.hold_seconds
            if config.route(name).send_as:
                message = f"No engine had the adapter `{name}` ready for {seconds} seconds. The pool's status says why."
            else:
                message = f"The model `{name}` had no ready engine for {seconds} seconds."
            raise Refusal(503, "no_ready_engine", message) from None

    async def _is_ready(self, urls: Sequence[str]) -> bool:
        if urls:
            return await self._holding.is_any_ready(urls)
        await self._config.next_table()  # Only a table can say that an adapter is loaded.
        return False


class _Pauses:
    """The further attempts that one request has left."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._retries = iter(RETRY_PAUSES)
        self._at_dead_engines = iter(DEAD_ENGINE_PAUSES)

    def after(self, outcome: Answer | AttemptFailure) -> float | None:
        """How long to wait before the next attempt, or None if there is to be none."""
        if outcome is AttemptFailure.TIMED_OUT:
            return None
        # An engine answers 503 when its queue is full or it is stopping, and then another may take the request.
        if isinstance(outcome, Answer) and outcome.reply.response.status != 503:
            return None
        if outcome is AttemptFailure.DEAD_ENGINE and time.monotonic() < self._deadline:
            pause = next(self._at_dead_engines, None)
            if pause is not None:
                return pause
        return next(self._retries, None)


def _given_up(model: str, failure: AttemptFailure) -> Refusal:
    if failure is AttemptFailure.TIMED_OUT:
        message = f"The model `{model}` did not answer within its router's time limit. Ask for fewer tokens."
        return Refusal(504, "engine_timeout", message)
    return Refusal(502, "engine_failed", f"The model `{model}` failed to answer, each time it was tried.")
