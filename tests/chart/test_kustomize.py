import os
import subprocess

import yaml

from testbed import paths, tools
from testbed.drivers import helm

GITOPS = paths.CHECKOUT / "examples" / "gitops"
HOLD_POOLS = ("CustomResourceDefinition", "Namespace")


def build(folder):
    return list(yaml.safe_load_all(subprocess.check_output([tools.path("kustomize"), "build", folder])))


def test_the_base_is_the_chart():
    base = GITOPS / "kustomize" / "base"
    path = f"{tools.path('helm').parent}:{os.environ['PATH']}"
    rendered = subprocess.check_output([base / "render.sh"], env=os.environ | {"PATH": path}, text=True)
    assert (base / "operator.yaml").read_text() == rendered, f"in {base}, run ./render.sh > operator.yaml"


def test_an_overlay_changes_the_image_of_the_operator_the_preflight_and_endpoints():
    objects = {body["kind"]: body for body in build(GITOPS / "kustomize" / "overlay")}
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    chart = yaml.safe_load((helm.CHART / "Chart.yaml").read_text())
    assert container["image"] == f"registry.example.com/workerpool:{chart['appVersion']}"
    assert container["env"] == [{"name": "PREFLIGHT_IMAGE", "value": container["image"]}]
    assert [flag for flag in container["args"] if "image=" in flag] == ["--image=$(PREFLIGHT_IMAGE)"]


def test_the_overlay_holds_nothing_whose_deletion_would_take_pools_with_it():
    assert not {body["kind"] for body in build(GITOPS / "kustomize" / "overlay")} & set(HOLD_POOLS)


def test_flux_and_argo_are_told_to_keep_every_crd_and_namespace_that_we_ship():
    bodies = [*build(GITOPS / "kustomize" / "prerequisites"), *build(GITOPS / "pools")]
    bodies += yaml.safe_load_all(helm.template())
    bodies += (yaml.safe_load(path.read_text()) for path in (paths.CHECKOUT / "crds").iterdir())
    kept = [body["metadata"].get("annotations", {}) for body in bodies if body and body["kind"] in HOLD_POOLS]
    assert len(kept) == 5
    for annotations in kept:
        assert annotations["kustomize.toolkit.fluxcd.io/prune"] == "disabled"
        assert annotations["argocd.argoproj.io/sync-options"] == "Prune=false,Delete=false"


def test_the_flux_and_argo_examples_name_real_paths_and_values_that_the_chart_takes(tmp_path):
    def spec(name):
        return list(yaml.safe_load_all((GITOPS / name).read_text()))[-1]["spec"]

    flux, argo = spec("flux/operator.yaml"), spec("argocd/operator.yaml")["source"]
    for chart, values in (
        (flux["chart"]["spec"]["chart"], flux["values"]),
        (argo["path"], argo["helm"]["valuesObject"]),
    ):
        (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
        manifests = helm.run("template", paths.CHECKOUT / chart, f"--values={tmp_path}/values.yaml")
        assert "--image=registry.example.com/workerpool:" in manifests
    for pools in (spec("flux/pools.yaml")["path"], spec("argocd/pools.yaml")["source"]["path"]):
        assert [body["kind"] for body in build(paths.CHECKOUT / pools)] == ["Namespace", "WorkerPool"]


def test_the_component_adds_the_health_check_to_argos_settings(tmp_path):
    health = GITOPS / "argocd" / "health"
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}, "data": {"url": "kept"}}
    kustomization = {"resources": ["settings.yaml"], "components": [os.path.relpath(health, tmp_path)]}
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump(settings))
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    settings["data"]["resource.customizations.health.workerpool.dev_WorkerPool"] = (health / "health.lua").read_text()
    assert build(tmp_path) == [settings]
