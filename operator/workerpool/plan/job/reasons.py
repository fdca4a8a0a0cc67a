"""The reasons that the Ray job gives."""

from typing import Final

# An event: an attempt has succeeded.
JOB_SUCCEEDED: Final = "JobSucceeded"
# An event: an attempt has failed. Another follows if `backoffLimit` allows it.
JOB_ATTEMPT_FAILED: Final = "JobAttemptFailed"
# An event: an attempt has ended after one of its pods was taken away. Another follows, and it is no failure.
JOB_ATTEMPT_DISRUPTED: Final = "JobAttemptDisrupted"
# The pool is `Reconciling`, because the next attempt must not start on engines that an earlier one may have changed.
REPLACING_ENGINES: Final = "ReplacingEngines"
# The pool is `Stalled`, because the last attempt that `backoffLimit` allows has failed, or the deadline has passed.
JOB_FAILED: Final = "JobFailed"
# The pool has no pods, because its job has finished and has `shutdownAfterFinish`.
JOB_FINISHED: Final = "JobFinished"
# The pool is `Stalled`, because its head comes from an earlier pool and may still run that pool's job.
HEAD_ADOPTED: Final = "HeadAdopted"
# An engine lacks the weights that the job gave its model. It is out of routing, with an event and `Reconciling`.
STALE_WEIGHTS: Final = "StaleWeights"
