"""One attempt at one revision of a model: waits for room, and sends the request to the engine that is chosen."""

import asyncio
from dataclasses import dataclass
from functools import partial

from workerpool.api.endpoint_table import Route
from workerpool.endpoint.adapters import Renamer
from workerpool.endpoint.choosing.queue import Placement
from workerpool.endpoint.config import Config
from workerpool.endpoint.engines.queues import Queues, ServiceQueue
from workerpool.endpoint.engines.state import EngineState, Health
from workerpool.endpoint.failures import AttemptFailure
from workerpool.endpoint.inference import Inference
from workerpool.endpoint.metrics import Meter
from workerpool.endpoint.sending import Outgoing, Reply, Sender

CHECK_SECONDS = 0.5  # between two looks at a Service for which requests are held
# A request that no engine has taken goes on to the next at once, but not to more than these before it is held.
MOST_ENGINES = 8
# A reply that is not streamed does not show when its prompt has been read.
READING_SECONDS = 1
NOT_TAKEN = (AttemptFailure.UNAVAILABLE, AttemptFailure.LACKS_ADAPTER)


@dataclass(frozen=True)
class Destination:
    """The stable revision or the canary, as a route has it."""

    route: Route
    url: str
    adapter: str | None  # the name by which its engines know the adapter that is asked for


Outcome = tuple[Reply, Renamer | None] | AttemptFailure


class Dispatch:
    def __init__(self, config: Config, queues: Queues, sender: Sender) -> None:
        self._config, self._queues, self._sender = config, queues, sender

    async def send(self, inference: Inference, destination: Destination, meter: Meter) -> Outcome:
        service = self._queues.services.get(destination.url)
        if not service:
            outcome = await self._send(inference, destination, None, meter)
            return AttemptFailure.UNAVAILABLE if outcome in NOT_TAKEN else outcome

        ticket = inference.ticket
        if not service.has_untried(ticket):
            ticket.tried.clear()
        for _ in range(MOST_ENGINES):
            outcome = await self._send_in_turn(inference, destination, service, meter)
            if outcome not in NOT_TAKEN:
                return outcome
            if not service.has_untried(ticket):
                break
        return AttemptFailure.UNAVAILABLE

    async def is_ready(self, url: str) -> bool:
        """Whether held requests should be tried again. It takes a moment, or until they should."""
        service = self._queues.services.get(url)
        if service and not service.listed.has_router:
            return await service.has_engine_within(CHECK_SECONDS)
        await asyncio.sleep(CHECK_SECONDS)
        return await self._sender.accepts_connections(url)

    async def _send_in_turn(
        self, inference: Inference, destination: Destination, service: ServiceQueue, meter: Meter
    ) -> Outcome:
        if not inference.needs_room:
            state = service.least_busy(inference.ticket)
            return await self._send_to(state, inference, destination, service, meter)

        ticket = inference.ticket
        holder = service.engines.get(ticket.only or "")
        if holder and holder.health is Health.DOWN:  # What it had stored is lost, as any other engine will say.
            ticket.only = None
        with meter.queued():
            placement = await service.take(ticket)
        if not placement:
            return AttemptFailure.UNAVAILABLE

        meter.service = service.url
        state = service.engines.get(placement.target.url)
        read = asyncio.get_running_loop().call_later(READING_SECONDS, service.prompt_was_read, placement)
        if inference.streamed:
            read.cancel()
        end = partial(_end, service, placement, read)
        try:
            outcome = await self._send_to(state, inference, destination, service, meter)
        except BaseException:
            end()
            raise
        if isinstance(outcome, AttemptFailure):
            meter.service = ""
            service.correct(ticket.client, -ticket.cost)
            end()
            return outcome

        service.prompt_was_read(placement)
        outcome[0].response.when_over(end)
        return outcome

    async def _send_to(
        self,
        state: EngineState | None,
        inference: Inference,
        destination: Destination,
        service: ServiceQueue,
        meter: Meter,
    ) -> Outcome:
        if not state:
            return AttemptFailure.UNAVAILABLE
        inference.ticket.tried.add(state.listed.url)
        meter.engine = service.listed.model, state.listed.name
        outcome = await self._send(inference, destination, None if service.listed.has_router else state, meter)
        if isinstance(outcome, AttemptFailure) and outcome is not AttemptFailure.LACKS_ADAPTER:
            service.doubt(state)
        return outcome

    async def _send(
        self, inference: Inference, destination: Destination, engine: EngineState | None, meter: Meter
    ) -> Outcome:
        if engine:
            url, name = engine.listed.url, engine.group.served_name or inference.name
            headers = self._config.headers_for_engines(destination.url)
        else:
            url, name = destination.url, inference.name
            headers = self._config.headers_for(destination.route.model)
        name = destination.adapter or name
        is_renamed = name != inference.asked_as

        outgoing = Outgoing(
            url=url,
            path=inference.path,
            headers={**headers, **inference.headers},
            body=inference.pieces(name if is_renamed else None),
            to_engine=engine is not None,
            adapter=destination.adapter,
            router_timeout_seconds=destination.route.router_timeout_seconds,
        )
        meter.sending(url)
        reply = await self._sender.send(outgoing, fresh=meter.attempts > 1)
        if isinstance(reply, AttemptFailure):
            meter.is_at_engine = False
            return reply
        return reply, Renamer(name, inference.asked_as) if is_renamed else None


def _end(service: ServiceQueue, placement: Placement, read: asyncio.TimerHandle) -> None:
    read.cancel()
    service.end(placement)
