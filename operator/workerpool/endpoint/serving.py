"""Takes a request for inference from its body to the end of its reply, and charges its client for it."""

import contextlib
import re
import time
from collections import defaultdict
from dataclasses import replace

from aiohttp import web

from workerpool.endpoint import edits
from workerpool.endpoint.attempts import Answer
from workerpool.endpoint.body import read_body
from workerpool.endpoint.choosing import shares
from workerpool.endpoint.config import Config
from workerpool.endpoint.delivery import Delivery
from workerpool.endpoint.demand import Demands
from workerpool.endpoint.engines import stored
from workerpool.endpoint.engines.queues import Queues
from workerpool.endpoint.engines.stored import StoredResponses, Unanswered
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.failures import AttemptFailure
from workerpool.endpoint.inference import needs_room
from workerpool.endpoint.intake import Intake, take_in
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.media import Media
from workerpool.endpoint.metrics import Meter
from workerpool.endpoint.relay import relay
from workerpool.endpoint.room import Claim, Room
from workerpool.endpoint.sending import Outgoing, Sender
from workerpool.endpoint.teams.budgets import Admission, Budgets
from workerpool.endpoint.teams.expectations import Expectation
from workerpool.endpoint.usage import Usage

# What may be asked of a stored response besides its id.
STORED_QUERY = {"stream": re.compile("true|false"), "starting_after": re.compile("[0-9]{1,12}")}


class Serving:
    def __init__(
        self,
        config: Config,
        limits: Limits,
        delivery: Delivery,
        demands: Demands,
        media: Media,
        queues: Queues,
        budgets: Budgets,
        responses: StoredResponses,
        sender: Sender,
    ) -> None:
        self._config, self._limits, self._delivery, self._demands = config, limits, delivery, demands
        self._media, self._queues, self._budgets = media, queues, budgets
        self._responses, self._sender = responses, sender
        self._requests = Room(config, limits.max_requests, "requests")
        self._bytes = Room(config, limits.max_buffered_bytes, "bytes of unanswered requests")
        self._expectations: defaultdict[tuple[str, str], Expectation] = defaultdict(Expectation)

    async def infer(self, request: web.Request, meter: Meter) -> web.StreamResponse:
        with contextlib.ExitStack() as until_the_end:
            place = until_the_end.enter_context(self._requests.claim(meter.key))
            place.grow(1)
            with self._bytes.claim(meter.key) as buffered:
                answer, removes_usage = await self._begin(request, meter, place, buffered, until_the_end)
            return await relay(request, answer, meter, removes_usage)

    async def stored_response(self, request: web.Request, response_id: str, meter: Meter) -> web.StreamResponse:
        """Its tokens were counted when it was made."""
        with self._requests.claim(meter.key) as place:
            place.grow(1)
            unknown = Refusal(503, "no_ready_engine", "An engine that may have stored this response does not answer.")
            routes = self._config.routes_of(meter.key).values()
            try:
                holder = await self._responses.find(response_id, routes, meter.key)
            except Unanswered:
                raise unknown from None
            if not holder:
                raise stored.not_found(response_id)

            asked = {name: request.query.get(name, "") for name in STORED_QUERY}
            query = "&".join(f"{name}={value}" for name, value in asked.items() if STORED_QUERY[name].fullmatch(value))
            target = f"{request.path}?{query}" if query else request.path
            headers = self._config.headers_for_engines(holder.service)
            meter.sending(holder.url)
            reply = await self._sender.send(Outgoing(holder.url, target, headers, (), request.method, to_engine=True))
            if isinstance(reply, AttemptFailure):
                raise unknown
            return await relay(request, Answer(reply, None), meter)

    async def _begin(
        self, request: web.Request, meter: Meter, place: Claim, buffered: Claim, until_the_end: contextlib.ExitStack
    ) -> tuple[Answer, bool]:
        """The body is known only in here, so a long stream does not keep it in memory."""
        intake = take_in(request, await read_body(request, self._limits, buffered), self._config, meter)
        inference, model = intake.inference, intake.route.model
        place.assign(model)
        buffered.assign(model)
        if needs_room(inference.path):
            await self._admit(intake, meter, until_the_end)

        body = await self._media.inlined(inference.body, intake.fields, inference.path, buffered)
        inference = replace(inference, body=body)
        if intake.previous_response:
            with contextlib.suppress(Unanswered):
                holder = await self._responses.find(intake.previous_response, [intake.route], meter.key)
                inference.ticket.only = holder and holder.url

        until_the_end.enter_context(self._demands.in_flight(model))
        until_the_end.enter_context(meter.in_flight())
        answer = await self._delivery.deliver(inference, meter)
        if inference.path == stored.PATH and answer.reply.response.status == 200:
            self._responses.remember(answer.reply.first_chunk, meter.url, meter.key)
        return answer, edits.STREAM_OPTIONS in inference.edits

    async def _admit(self, intake: Intake, meter: Meter, until_the_end: contextlib.ExitStack) -> None:
        ticket = intake.inference.ticket
        expectation = self._expectations[meter.key, intake.inference.path]
        expected = expectation.of(ticket.prompt.tokens, intake.max_tokens)
        ticket.cost = shares.cost(expected.prompt, expected.completion)

        tokens = expected.prompt + expected.completion
        limits = self._config.client(meter.key)
        if intake.in_background and (limits.max_requests or limits.tokens_per_minute):
            message = "A client with limits cannot use `background`, since its request would go on unseen."
            raise Refusal(400, "forbidden_field", message, "background")
        admission = await self._budgets.admit(meter.key, limits, tokens, expectation.seconds)
        if admission:
            meter.headers.update(admission.headers)
        if intake.in_background:
            meter.unseen_tokens = expected.completion

        # A continued response has a prompt that the body does not show.
        guessed_prompt = None if intake.previous_response else ticket.prompt.tokens
        until_the_end.callback(self._settle, meter, admission, expectation, guessed_prompt, expected)

    def _settle(
        self,
        meter: Meter,
        admission: Admission | None,
        expectation: Expectation,
        guessed_prompt: int | None,
        expected: Usage,
    ) -> None:
        used = meter.count_tokens(expected.prompt)
        seconds = time.monotonic() - meter.arrived
        if guessed_prompt:
            expectation.learn(guessed_prompt, used, seconds)
        if admission:
            self._budgets.settle(admission, used.prompt + used.completion)
        if service := self._queues.services.get(meter.service):
            more = shares.cost(used.prompt - expected.prompt, used.completion - expected.completion)
            if more < 0:  # The charge has faded since the request left the queue.
                more *= 0.5 ** ((seconds - meter.queued_seconds - meter.held_seconds) / shares.HALF_LIFE_SECONDS)
            service.correct(meter.key, more)
