"""Turns this replica's state into news, and another's news into state."""

import time
from collections.abc import Iterator

from workerpool.endpoint.engines.queues import Queues
from workerpool.endpoint.replicas import news
from workerpool.endpoint.replicas.news import Event, News
from workerpool.endpoint.replicas.others import Other, Others
from workerpool.endpoint.teams.budgets import Budgets


class Agreement:
    def __init__(self, others: Others, queues: Queues, budgets: Budgets) -> None:
        self._others, self._queues, self._budgets = others, queues, budgets

    def news_for(self, listener: str, events: list[Event]) -> News:
        return News(
            holdings={url: service.queue.holdings() for url, service in self._queues.services.items()},
            accounts=self._budgets.own,
            events=events,
            question=self._others.question,
            answer=self._others.heard.get(listener, Other()).question,
        )

    def summary(self) -> list[Event]:
        """All earlier events, but for the caches."""
        events: list[Event] = [*self._budgets.spent_so_far()]
        for url, service in self._queues.services.items():
            events.append(news.Served(url, service.queue.shares.served(time.monotonic())))
            events += [news.Limited(url, target.url, target.limit) for target in service.queue.targets.values()]
        return events

    def caches(self) -> Iterator[Event]:
        """One at a time, since each takes a while."""
        for url, service in list(self._queues.services.items()):
            for target in list(service.queue.targets.values()):
                if target.cache.tokens:
                    yield news.Cached(url, target.url, *target.cache.content())

    def hear(self, name: str, heard: News) -> None:
        self._others.hear(name, heard.question, heard.answer)
        self._budgets.hear(name, heard.accounts)
        for url, service in self._queues.services.items():
            service.queue.hear(name, heard.holdings.get(url))
        for event in heard.events:
            self._apply(name, event)
        self._queues.advance()

    def forget(self, name: str) -> None:
        self._others.forget(name)
        self._budgets.hear(name, {})
        for service in self._queues.services.values():
            service.queue.hear(name, None)
        self._queues.advance()

    def _apply(self, sender: str, event: Event) -> None:
        if isinstance(event, news.Spent):
            self._budgets.record(event)
            return
        if isinstance(event, news.SpentSoFar):
            self._budgets.catch_up(event)
            return

        service = self._queues.services.get(event.service)
        if not service:  # One of us has a newer table.
            return
        queue = service.queue
        match event:
            case news.Left():
                queue.record(event.placed)
            case news.Corrected():
                queue.shares.charge(event.client, event.cost, time.monotonic())
            case news.Served():
                queue.shares.catch_up(event.by_client, time.monotonic())
            case news.Limited() if event.url in queue.targets and sender == self._others.oldest:
                queue.targets[event.url].limit = event.limit
            case news.Cached() if event.url in queue.targets:
                queue.targets[event.url].cache.restore(event.blocks, event.sizes)
