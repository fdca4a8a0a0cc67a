"""Puts a replica together."""

from dataclasses import dataclass

from aiohttp import web

from workerpool.endpoint import admin, metrics
from workerpool.endpoint.config import Config
from workerpool.endpoint.delivery import Delivery
from workerpool.endpoint.demand import Demands
from workerpool.endpoint.engines.dispatch import Dispatch
from workerpool.endpoint.engines.queues import Queues
from workerpool.endpoint.engines.stored import StoredResponses
from workerpool.endpoint.engines.watch import Watch
from workerpool.endpoint.gauges import Gauges
from workerpool.endpoint.limits import Limits
from workerpool.endpoint.media import Media
from workerpool.endpoint.models import Models
from workerpool.endpoint.probes import Probes
from workerpool.endpoint.public import PublicApi
from workerpool.endpoint.releases import Releases
from workerpool.endpoint.replicas.agreement import Agreement
from workerpool.endpoint.replicas.links import Links
from workerpool.endpoint.replicas.news import Outbox
from workerpool.endpoint.replicas.others import Others
from workerpool.endpoint.sending import Sender
from workerpool.endpoint.serving import Serving
from workerpool.endpoint.teams.budgets import Budgets
from workerpool.endpoint.upstream import Upstreams


@dataclass(frozen=True)
class Parts:
    """Those that server.py has to run or stop."""

    api: PublicApi
    admin: web.Application
    media: Media
    probes: Probes
    watch: Watch
    links: Links


def assemble(config: Config, limits: Limits, admin_port: int) -> Parts:
    outbox = Outbox()
    others = Others(outbox)
    queues = Queues(outbox, others)
    budgets = Budgets(others, outbox)
    upstreams = Upstreams(limits)
    responses = StoredResponses(config, upstreams, outbox)
    agreement = Agreement(others, queues, budgets, responses)
    links = Links(config, limits, others, outbox, agreement, admin_port)
    metrics.REGISTRY.register(Gauges(config, queues, links, others))

    sender = Sender(config, upstreams)
    releases = Releases()
    probes = Probes(config, limits, sender, releases)
    for follower in (queues.follow, agreement.follow, releases.follow, probes.follow):
        config.on_table(follower)

    demands = Demands()
    media = Media(config, limits)
    delivery = Delivery(config, limits, Dispatch(config, queues, sender), releases, demands)
    serving = Serving(config, limits, delivery, demands, media, queues, budgets, responses, sender)
    return Parts(
        api=PublicApi(config, serving, Models(config, upstreams)),
        admin=admin.application(config, demands, releases, queues, links),
        media=media,
        probes=probes,
        watch=Watch(config, queues, upstreams, others),
        links=links,
    )
