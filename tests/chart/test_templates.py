import re
import tomllib

import pytest
import yaml

from testbed import paths
from testbed.artifacts import operator_image
from testbed.drivers import helm
from tests.cli.live_pools import Settled, model
from workerpool.api import names
from workerpool.api.endpoint import EndpointSpec
from workerpool.api.pool import Pool, PoolSpec
from workerpool.manifests import endpoint
from workerpool.specs.blueprint import Blueprint

EVERYTHING = (
    "--set=metrics.serviceMonitor.enabled=true,metrics.alerts.enabled=true,metrics.dashboard.enabled=true",
    "--set=metrics.podMonitor.enabled=true",
    "--set=namespaces={a,b},podLabels.team=ml,podAnnotations.note=x,nodeSelector.pool=system",
    "--set=tolerations[0].operator=Exists,imagePullSecrets[0].name=pull,priorityClassName=high",
)


def of_kind(kind, *flags):
    return [body for body in helm.objects("--namespace=ops", *flags) if body["kind"] == kind]


def operator(*flags):
    [deployment] = of_kind("Deployment", *flags)
    return deployment["spec"]["template"]["spec"]["containers"][0]


def test_helm_finds_nothing_to_warn_of():
    assert "0 chart(s) failed" in helm.run("lint", "--strict", helm.CHART, helm.OUR_IMAGE, *EVERYTHING)


def test_the_output_is_the_same_every_time_and_for_an_upgrade():
    assert len({helm.template(*EVERYTHING, *flags) for flags in ([], [], ["--is-upgrade"])}) == 1


def test_the_chart_has_the_version_of_the_package():
    version = tomllib.loads((paths.CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((helm.CHART / "Chart.yaml").read_text())["appVersion"] == version
    assert operator("--set=image.tag=")["image"] == f"{operator_image.REPOSITORY}:{version}"


def test_the_crd_is_the_generated_one_and_is_marked_to_be_kept():
    generated = yaml.safe_load((paths.CHECKOUT / "crds" / "workerpools.workerpool.dev.yaml").read_text())
    [crd] = of_kind("CustomResourceDefinition")
    assert crd["spec"] == generated["spec"], "run `make generate`"
    assert crd["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    assert not of_kind("CustomResourceDefinition", "--set=crd.install=false")


def test_a_mirror_becomes_a_flag():
    assert "--image-mirror=m.example:5000/hub" in operator("--set=imageMirror=m.example:5000/hub")["args"]


def test_values_become_flags():
    arguments = operator("--set=portRanges={20000-20999,61000-61999},namespaces={a,b},log.level=debug")["args"]
    assert {"--port-range=20000-20999", "--port-range=61000-61999", "--namespace=a", "--namespace=b"} < set(arguments)
    assert {"--log-level=debug", "--leader-elect"} < set(arguments)


def test_the_preflight_runs_the_very_image_that_the_operator_does():
    digest = "sha256:" + "0" * 64
    container = operator(f"--set=image.digest={digest}")
    assert container["image"] == f"{operator_image.REPOSITORY}@{digest}"
    assert f"--image={container['image']}" in container["args"]
    without = operator("--set=preflight=false")
    assert not [flag for flag in without["args"] if flag.startswith("--image")]
    assert f"--endpoint-image={without['image']}" in without["args"]


def test_scheduling_values_reach_the_pod_and_no_label_can_break_the_selector():
    [deployment] = of_kind("Deployment", *EVERYTHING, r"--set=podLabels.app\.kubernetes\.io/name=other")
    pod = deployment["spec"]["template"]
    assert pod["metadata"]["labels"].items() > {**deployment["spec"]["selector"]["matchLabels"], "team": "ml"}.items()
    assert pod["spec"]["nodeSelector"] == {"pool": "system"}
    assert pod["spec"]["tolerations"] == [{"operator": "Exists"}]
    assert pod["spec"]["imagePullSecrets"] == [{"name": "pull"}]
    assert pod["spec"]["priorityClassName"] == "high"


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("image.repository=", "image.repository is required: build the image"),
        ("portRange=20000-21999", "portRange"),
        ("portRanges={20000}", "portRanges"),
        ("namespaces={Not_A_Name}", "namespaces"),
        ("log.level=loud", "level"),
        ("metrics.port=80", "port"),
    ],
)
def test_a_bad_value_is_refused_by_name(setting, complaint):
    with pytest.raises(AssertionError, match=f"(?s)exited with 1: .*{complaint}"):
        helm.template(f"--set={setting}")


def test_releases_in_two_namespaces_share_no_object_but_the_crd():
    def identities(namespace):
        bodies = helm.objects(f"--namespace={namespace}", *EVERYTHING)
        return {(body["kind"], body["metadata"].get("namespace"), body["metadata"]["name"]) for body in bodies}

    assert identities("one") & identities("two") == {("CustomResourceDefinition", None, "workerpools.workerpool.dev")}


def test_the_policy_for_routes_is_on_unless_it_is_turned_off():
    assert of_kind("ValidatingAdmissionPolicyBinding")
    assert "ValidatingAdmissionPolicy" not in helm.template("--set=rbac.checkRoutes=false")


def test_monitoring_is_off_until_asked_for():
    assert not {"ServiceMonitor", "PodMonitor", "PrometheusRule", "ConfigMap"} & {
        body["kind"] for body in helm.objects()
    }


def test_the_service_monitor_finds_the_service_and_keeps_the_pools_namespace_label():
    flags = (*EVERYTHING, "--set=metrics.serviceMonitor.labels.release=prometheus")
    [monitor], [service] = of_kind("ServiceMonitor", *flags), of_kind("Service", *flags)
    [endpoint] = monitor["spec"]["endpoints"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert endpoint["port"] == service["spec"]["ports"][0]["name"]
    assert endpoint["honorLabels"] is True


def test_the_pod_monitor_finds_endpoints_in_the_namespaces_that_are_served():
    pool, spec = Pool("p", "a"), EndpointSpec()
    made = endpoint.objects(pool, spec, endpoint.table(Blueprint(pool, PoolSpec(), {}), spec, 1), "image", 2)
    pod = made["Deployment"]["spec"]["template"]
    some, _ = of_kind("PodMonitor", *EVERYTHING)
    [every] = of_kind("PodMonitor", "--set=metrics.podMonitor.enabled=true,metrics.podMonitor.engines=false")
    assert some["spec"]["namespaceSelector"] == {"matchNames": ["a", "b"]}
    assert every["spec"]["namespaceSelector"] == {"any": True}
    assert some["spec"]["selector"]["matchExpressions"][0]["key"] in pod["metadata"]["labels"]
    ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    assert ports[some["spec"]["podMetricsEndpoints"][0]["port"]] == endpoint.ADMIN_PORT


def test_the_engines_are_scraped_at_their_leaders_on_a_path_that_their_guards_leave_open():
    endpoints, monitor = of_kind("PodMonitor", *EVERYTHING)
    assert monitor["metadata"]["name"] != endpoints["metadata"]["name"]
    [scrape] = monitor["spec"]["podMetricsEndpoints"]
    [rule] = (rule for rule in scrape["relabelings"] if rule.get("targetLabel") == "__metrics_path__")
    models = [model({"name": "e", "nodes": 2, "gpus": 1}, runtime="vllm"), model(name="t", runtime="trtllm")]

    paths = {}
    for name, pod in Settled({"models": models}).pods.items():
        if monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items():
            written = re.fullmatch(rule["regex"], pod["metadata"]["annotations"][names.RECORD])
            paths[name] = written[1] if written else "/metrics"
            ports = {port.get("name"): port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
            guard = pod["spec"]["initContainers"][-1]["command"]
            assert {f"--port={ports[scrape['port']]}", f"--health={paths[name]}"} <= set(guard)
    assert paths == {"p-m-e-0-0": "/metrics", "p-t-e-0-0": "/prometheus/metrics"}


def test_the_rules_and_the_dashboard_pass_through_helm_unchanged():
    [rules], [dashboard] = of_kind("PrometheusRule", *EVERYTHING), of_kind("ConfigMap", *EVERYTHING)
    assert rules["spec"] == yaml.safe_load((helm.CHART / "files" / "alerts.yaml").read_text())
    assert dashboard["data"]["workerpool.json"] == (helm.CHART / "files" / "dashboard.json").read_text()
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
