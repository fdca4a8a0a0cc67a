"""Keeps each client within `maxRequests` and `tokensPerMinute`, over all replicas together.

A request of a limited client first applies, and is judged once the other replicas have heard of it. So of two that
arrive at once at different replicas, at least one is judged with the other in view.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from workerpool.api.endpoint_table import Client
from workerpool.endpoint.errors import Refusal
from workerpool.endpoint.replicas.news import Account, Applicant, Outbox, Spent, SpentSoFar
from workerpool.endpoint.replicas.others import Others
from workerpool.endpoint.teams.window import WINDOW_SECONDS, Window, has_passed

# A client may send its next request on reading `[DONE]`, a moment before the engine has ended the last one.
ENDING_SECONDS = 0.05


@dataclass(frozen=True)
class Admission:
    client: str
    limits: Client
    second: int
    tokens: int  # as expected
    headers: Mapping[str, str]


class Budgets:
    def __init__(self, others: Others, outbox: Outbox) -> None:
        self.own: defaultdict[str, Account] = defaultdict(Account)
        self._others, self._outbox = others, outbox
        self._heard: dict[str, Mapping[str, Account]] = {}  # by replica
        self._windows: defaultdict[str, Window] = defaultdict(Window)

    async def admit(self, client: str, limits: Client, tokens: int, usual_seconds: float) -> Admission | None:
        """Raises the 429. A client without limits needs no admission."""
        if not limits.max_requests and not limits.tokens_per_minute:
            return None

        applicant = Applicant(time.time(), tokens)
        account = self.own[client]
        account.applicants.append(applicant)
        try:
            await self._others.exchange()
            if limits.max_requests and self._requests_before(client, applicant) >= limits.max_requests:
                await asyncio.sleep(ENDING_SECONDS)
            self._check(client, limits, applicant, usual_seconds)
        finally:
            account.applicants.remove(applicant)
            self._outbox.changed()

        account.requests += 1
        second = int(time.time())
        if limits.tokens_per_minute:
            self._spend(Spent(client, second, tokens))
        return Admission(client, limits, second, tokens, self._headers(client, limits))

    def settle(self, admission: Admission, tokens: int) -> None:
        """The request has ended, and took so many."""
        self.own[admission.client].requests -= 1
        self._outbox.changed()
        if not admission.limits.tokens_per_minute:
            return

        more = tokens - admission.tokens
        now = time.time()
        if more > 0:
            self._spend(Spent(admission.client, int(now), more))
        elif not has_passed(admission.second, now):
            self._spend(Spent(admission.client, admission.second, more))

    def hear(self, replica: str, accounts: Mapping[str, Account]) -> None:
        self._heard[replica] = accounts
        if not accounts:
            del self._heard[replica]

    def record(self, spent: Spent) -> None:
        window = self._windows[spent.client]
        window.add(spent.second, spent.tokens)
        if len(window.by_second) > 2 * WINDOW_SECONDS:
            window.total(time.time())

    def spent_so_far(self) -> Iterator[SpentSoFar]:
        for client, window in self._windows.items():
            yield SpentSoFar(client, dict(window.by_second))

    def catch_up(self, spent: SpentSoFar) -> None:
        own = self._windows[spent.client].by_second
        for second, tokens in spent.by_second.items():
            own[second] = max(own[second], tokens)

    def _spend(self, spent: Spent) -> None:
        self.record(spent)
        self._outbox.post(spent)

    def _check(self, client: str, limits: Client, applicant: Applicant, usual_seconds: float) -> None:
        if most := limits.tokens_per_minute:
            window, now = self._windows[client], time.time()
            spent = window.total(now)
            ahead = 0
            for other in sorted(self._applicants_before(client, applicant)):
                if spent + ahead <= _leaving_room(other, most):
                    ahead += other.tokens

            may_have_spent = _leaving_room(applicant, most)
            if spent + ahead > may_have_spent:
                seconds = WINDOW_SECONDS
                if ahead <= may_have_spent:
                    seconds = window.seconds_until(may_have_spent - ahead, now)
                raise self._refusal(client, limits, f"{most} tokens a minute", seconds)

        if (most := limits.max_requests) and self._requests_before(client, applicant) >= most:
            raise self._refusal(client, limits, f"{most} requests at once", math.ceil(usual_seconds / most))

    def _accounts(self, client: str) -> list[Account]:
        heard = [accounts[client] for accounts in self._heard.values() if client in accounts]
        return [self.own[client], *heard]

    def _applicants_before(self, client: str, applicant: Applicant) -> list[Applicant]:
        return [other for account in self._accounts(client) for other in account.applicants if other < applicant]

    def _requests(self, client: str) -> int:
        return sum(account.requests for account in self._accounts(client))

    def _requests_before(self, client: str, applicant: Applicant) -> int:
        return self._requests(client) + len(self._applicants_before(client, applicant))

    def _refusal(self, client: str, limits: Client, limit: str, seconds: int) -> Refusal:
        seconds = max(1, seconds)
        message = f"The client `{client}` has reached its limit of {limit}. Try again in {seconds} s."
        headers = self._headers(client, limits) | {"Retry-After": str(seconds)}
        return Refusal(429, "rate_limit_exceeded", message, headers=headers)

    def _headers(self, client: str, limits: Client) -> dict[str, str]:
        """OpenAI's."""
        headers = {}
        if most := limits.tokens_per_minute:
            window, now = self._windows[client], time.time()
            headers["x-ratelimit-limit-tokens"] = str(most)
            headers["x-ratelimit-remaining-tokens"] = str(max(0, most - window.total(now)))
            headers["x-ratelimit-reset-tokens"] = f"{window.seconds_until(0, now)}s"
        if most := limits.max_requests:
            headers["x-ratelimit-limit-requests"] = str(most)
            headers["x-ratelimit-remaining-requests"] = str(max(0, most - self._requests(client)))
        return headers


def _leaving_room(applicant: Applicant, limit: int) -> int:
    """The most that may have been spent for it to fit. A request larger than the limit needs a whole minute."""
    return max(0, limit - applicant.tokens)
