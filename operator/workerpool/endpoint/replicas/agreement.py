"""Turns this replica's state into news, and another's news into state."""

import time
from collections.abc import Iterator

from workerpool.api.endpoint_table import Table
from workerpool.endpoint.choosing.queue import Queue
from workerpool.endpoint.engines.queues import Queues
from workerpool.endpoint.engines.stored import StoredResponses
from workerpool.endpoint.replicas import news
from workerpool.endpoint.replicas.news import Event, News
from workerpool.endpoint.replicas.others import Other, Others
from workerpool.endpoint.teams.budgets import Budgets


class Agreement:
    def __init__(self, others: Others, queues: Queues, budgets: Budgets, responses: StoredResponses) -> None:
        self._others, self._queues, self._budgets, self._responses = others, queues, budgets, responses
        self._early: dict[str, news.Cached] = {}  # by URL, the caches of engines that this replica's table lacked

    def follow(self, _: Table) -> None:
        """A replica starts from the mounted table, which may lag behind the one that the others have."""
        early, self._early = self._early, {}
        for cached in early.values():
            self._restore(cached)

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
        events: list[Event] = [*self._budgets.spent_so_far(), *self._responses.known.values()]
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
        match event:
            case news.Spent():
                self._budgets.record(event)
            case news.SpentSoFar():
                self._budgets.catch_up(event)
            case news.Stored():
                self._responses.record(event)
            case news.Cached():
                if not self._restore(event):
                    self._early[event.url] = event
            case _ if event.service in self._queues.services:  # Otherwise one of us has a newer table.
                self._apply_to_queue(sender, event, self._queues.services[event.service].queue)

    def _apply_to_queue(self, sender: str, event: Event, queue: Queue) -> None:
        match event:
            case news.Left():
                queue.record(event.placed)
            case news.Corrected():
                queue.shares.charge(event.client, event.cost, time.monotonic())
            case news.Served():
                queue.shares.catch_up(event.by_client, time.monotonic())
            case news.Limited() if event.url in queue.targets and sender == self._others.oldest:
                queue.targets[event.url].limit = event.limit

    def _restore(self, cached: news.Cached) -> bool:
        service = self._queues.services.get(cached.service)
        if not service or cached.url not in service.queue.targets:
            return False
        service.queue.targets[cached.url].cache.restore(cached.blocks, cached.sizes)
        return True
