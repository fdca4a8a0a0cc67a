"""The intended differences between what a release rendered and what this version renders.

Each correction takes one object and removes from it the part that was corrected, and no more. It is given both the
release's object and this version's, which must then be the same. Its docstring says what was corrected and why.
"""

import json

from workerpool.api import names


def _main(manifest, component):
    """The main container of a pod of this component, or an empty one for any other object."""
    matches = manifest["kind"] == "Pod" and manifest["metadata"]["labels"][names.COMPONENT] == component
    return manifest["spec"]["containers"][0] if matches else {}


def engines_spread_over_nodes(manifest):
    """Engines prefer different nodes, so that one machine's loss is not the model's."""
    if _main(manifest, "engine"):
        manifest["spec"].pop("topologySpreadConstraints", None)


def engines_record_their_served_name(manifest):
    """A router is told the name with each engine, and lists it at /v1/models instead of `unknown`."""
    if _main(manifest, "engine"):
        annotations = manifest["metadata"]["annotations"]
        annotations[names.RECORD] = json.loads(annotations[names.RECORD])
        annotations[names.RECORD].pop("servedName", None)


def an_older_prefill_queue_counts_as_load(manifest):
    """SGLang 0.5.6 has another name for a prefill engine's bootstrap queue, which draining therefore overlooked."""
    if _main(manifest, "engine"):
        annotations = manifest["metadata"]["annotations"]
        annotations[names.RECORD] = annotations[names.RECORD].replace(',"sglang:num_prefill_prealloc_queue_reqs"', "")


def gloo_is_told_its_interface(manifest):
    """On several nodes, Gloo would listen on loopback wherever the node's name resolves to it or not at all."""
    command = _main(manifest, "engine").get("command", [])
    if "find-gloo-interface" in command:
        del command[:6]


def a_failed_warm_up_fails_the_startup_probe(manifest):
    """SGLang's /health stays 200 after a failed prefill/decode warm-up."""
    main = _main(manifest, "engine")
    if "--disaggregation-mode" in main.get("args", ()) and manifest["metadata"]["labels"][names.WORKER] == "0":
        main["startupProbe"] = {key: v for key, v in main["startupProbe"].items() if key not in ("exec", "httpGet")}


def bad_requests_open_no_circuit(manifest):
    """sglang-router's circuit breaker counts a client's bad requests against the engine."""
    args = _main(manifest, "router").get("args", [])
    if "--disable-circuit-breaker" in args:
        at = args.index("--disable-circuit-breaker")
        assert args[at + 1] == "--health-check-interval-secs"
        del args[at : at + 3]


def twin_routers_may_be_moved(manifest):
    """A router must not keep Cluster Autoscaler from removing a node that has no other use."""
    if _main(manifest, "router"):
        manifest["metadata"]["annotations"].pop("cluster-autoscaler.kubernetes.io/safe-to-evict", None)


def routers_logs_are_filtered(manifest):
    """Most of a router's log was our own polls, in colour, and no line said which engine got a request."""
    main = _main(manifest, "router")
    if main.get("command", [])[:3] == ["python3", "-S", "-c"]:
        del main["command"][:5]
        main["env"] = [variable for variable in main["env"] if variable["name"] != "RUST_LOG"]


def vllm_reports_its_requests(manifest):
    """Without these, requests to a scheduler that hung while idle are not counted, and no log has a request's id."""
    if args := _main(manifest, "engine").get("args"):
        args[:] = [word for word in args if word not in ("--enable-server-load-tracking", "--enable-log-requests")]


# For each release, the corrections that have been made since.
CORRECTIONS = {
    "613a72e": [
        engines_spread_over_nodes,
        an_older_prefill_queue_counts_as_load,
        engines_record_their_served_name,
        gloo_is_told_its_interface,
        a_failed_warm_up_fails_the_startup_probe,
        bad_requests_open_no_circuit,
        twin_routers_may_be_moved,
        vllm_reports_its_requests,
        routers_logs_are_filtered,
    ]
}
