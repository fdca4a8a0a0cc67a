"""The reasons that adapters give. One that cannot be downloaded has a reason of workerpool/weights/failure.py."""

from typing import Final

# An engine is out of routing, because it lacks an adapter that requests may ask for.
ADAPTERS_MISSING: Final = "AdaptersMissing"
# The pool is `Reconciling`, because an adapter is not on every serving engine yet.
LOADING_ADAPTERS: Final = "LoadingAdapters"
# The pool is `Stalled`, because an engine refuses an adapter, or refuses the operator that loads it.
ADAPTER_FAILED: Final = "AdapterFailed"
# An event: the endpoint now sends an adapter's requests to the version that the spec asks for.
ADAPTER_LOADED: Final = "AdapterLoaded"
