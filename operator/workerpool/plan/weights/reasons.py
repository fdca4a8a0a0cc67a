"""The reasons that weights give. Those of a download that fails are in workerpool/weights/failure.py."""

from typing import Final

# The pool is `Reconciling`, because a path is being looked up. No pod is made from it until that is done.
RESOLVING_WEIGHTS: Final = "ResolvingWeights"
# The pool is `Reconciling`, because a rollout waits for its nodes to fetch the new weights and image.
FETCHING_WEIGHTS: Final = "FetchingWeights"
# The pool is `Stalled`, because a pod exited or ran out of memory before it had resolved its path.
WEIGHTS_DOWNLOAD_FAILED: Final = "WeightsDownloadFailed"
# An event: a cell left a node on which its download kept failing.
MOVED_TO_WEIGHTS: Final = "MovedToWeights"
