"""The messages between replicas, and the place where they wait to be sent."""

import asyncio

from msgspec import Struct

from workerpool.endpoint.choosing.queue import Holdings, Placed


class _Event(Struct, array_like=True, tag=True):
    """Something that happened once. A `service` is a key of the table's `services`."""


class Left(_Event):
    """A request has left a queue."""

    service: str
    placed: Placed


class Corrected(_Event):
    """A request has cost its client's share more or less than was expected."""

    service: str
    client: str
    cost: float


class Limited(_Event):
    service: str
    url: str
    limit: int


class Spent(_Event):
    """Tokens that count toward `tokensPerMinute`."""

    client: str
    second: int  # by the wall clock
    tokens: int


class Stored(_Event):
    """An engine has given a client a response, and may have stored it."""

    id: str
    url: str
    client: str


# A replica that begins to listen is first told the three below, which sum up all earlier events.


class Cached(_Event):
    service: str
    url: str
    blocks: list[int]
    sizes: list[int]


class Served(_Event):
    service: str
    by_client: dict[str, float]


class SpentSoFar(_Event):
    client: str
    by_second: dict[int, int]


Event = Left | Corrected | Limited | Spent | Stored | Cached | Served | SpentSoFar


class Applicant(Struct, array_like=True, frozen=True, order=True):
    """A request that has yet to be found within its client's limits. The earlier of two has the better right."""

    arrived: float
    tokens: int


class Account(Struct, array_like=True):
    """One limited client's requests at one replica."""

    requests: int = 0
    applicants: list[Applicant] = []


class News(Struct):
    """The sender's whole state, in place of its last, and the events since its last message."""

    holdings: dict[str, Holdings]  # by service
    accounts: dict[str, Account]  # by client
    events: list[Event]
    question: int  # It counts up when the sender wants to hear from everyone.
    answer: int  # the receiver's last question that the sender had heard


class Mail:
    """What one listener has yet to be told."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.is_due = asyncio.Event()


class Outbox:
    def __init__(self) -> None:
        self.mails: set[Mail] = set()

    def changed(self) -> None:
        for mail in self.mails:
            mail.is_due.set()

    def post(self, event: Event) -> None:
        for mail in self.mails:
            mail.events.append(event)
            mail.is_due.set()
