"""One handler for each request of the plan, in a file named after the feature that asks. background.py runs them."""

from typing import Any

from workerpool.controller.handlers import access, adapters, autoscaling, canary, core, hangs, job, peers, weights
from workerpool.controller.handlers.base import Handler

_HANDLERS: tuple[type[Handler[Any]], ...] = (
    core.SyncRouterHandler,
    core.SyncEndpointHandler,
    core.AwaitIdleHandler,
    core.DryRunPodHandler,
    core.ListNodesHandler,
    core.CheckNodeHandler,
    core.ReleaseGangHandler,
    core.ReleasePodHandler,
    access.FindOtherNetworkPoliciesHandler,
    adapters.SyncAdaptersHandler,
    autoscaling.MeasureDemandHandler,
    canary.ReadComparisonHandler,
    hangs.WatchProgressHandler,
    hangs.ProbeEngineHandler,
    job.FollowJobHandler,
    job.ReadWeightVersionsHandler,
    peers.TellPeersHandler,
    weights.ReadDownloadsHandler,
    weights.ReadNamespaceHandler,
)
HANDLER_OF = {handler.handles: handler for handler in _HANDLERS}
