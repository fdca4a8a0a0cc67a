"""Takes from a server's pod what Kubernetes gives every pod, and no engine or router needs."""

from workerpool.api.schema import Json
from workerpool.specs import template

# A template with one of these has asked for a service account, or has said whether it wants the token.
ABOUT_THE_TOKEN = ("serviceAccountName", "serviceAccount", "automountServiceAccountToken")
RAW_SOCKETS = "NET_RAW"  # On the host network, it can read all of the node's traffic.


def reduced(spec: Json) -> Json:
    """`spec` is the merged pod spec. What a template asks for stays."""
    if not any(field in spec for field in ABOUT_THE_TOKEN):
        spec = spec | {"automountServiceAccountToken": False}

    main, *others = spec["containers"]
    capabilities = (main.get("securityContext") or {}).get("capabilities") or {}
    dropped = capabilities.get("drop") or []
    named = {str(name).upper().removeprefix("CAP_") for name in (*dropped, *(capabilities.get("add") or ()))}
    if named & {RAW_SOCKETS, "ALL"}:
        return spec
    main = template.merge(main, {"securityContext": {"capabilities": {"drop": [*dropped, RAW_SOCKETS]}}})
    return spec | {"containers": [main, *others]}
