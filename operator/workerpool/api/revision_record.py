"""What a ControllerRevision says about its spec. Unlike the pool's status, this outlives an orphan deletion."""

from workerpool.api.status import AdapterStatus, CanaryStatus, JobStatus, Reported, WeightsStatus


class RevisionRecord(Reported):
    """Stored as JSON in an annotation. A new field needs a default, because stored revisions lack it."""

    created: str | None = None  # when the revision was first stored, if this object is a copy
    served: dict[str, str] = {}  # by model, its release, if the model's own engines have served at that release
    weights: list[WeightsStatus] = []  # what its paths were resolved to
    # These say how things stood when the revision was last the pool's spec.
    canaries: list[CanaryStatus] = []
    adapters: list[AdapterStatus] = []  # the version of each that served
    job: JobStatus | None = None  # once it has finished
