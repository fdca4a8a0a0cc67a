import json

import pytest
import typer

from tests.cli.live_pools import Settled, model
from workerpool.cli import spec_changes
from workerpool.cli.undo import blueprint_at, owner_warning
from workerpool.plan.core.history import Revision

SECRET = {"env": [{"name": "KEY", "value": "secret"}], "args": ["--api-key=secret"]}


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ([model(image="e:2")], ["models[m].image: e:1 -> e:2"]),
        ([model({"name": "e", "replicas": 2})], ["models[m].engines[e].replicas: unset -> 2"]),
        ([model(**SECRET)], ["models[m].env is added", "models[m].args is added"]),
        ([model(name="n", **SECRET)], ["models[n] is added", "models[m] is removed"]),
        ([model(adapters=[])], ["models[m].adapters is added"]),
        ([model(adapters=[{"name": "a", "path": "/a"}])], ["models[m].adapters[a] is added"]),
        ([model(canary={})], ["models[m].canary is added"]),
        ([model()], []),
    ],
)
def test_changes_are_named_by_their_paths_and_give_away_no_credential(models, expected):
    assert list(spec_changes.between({"models": [model()]}, {"models": models})) == expected


@pytest.mark.parametrize(
    ("meta", "owner"),
    [
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "pools"}}, "Flux's Kustomization pools"),
        (
            {"labels": {"helm.toolkit.fluxcd.io/name": "r"}, "annotations": {"meta.helm.sh/release-name": "r"}},
            "Flux's HelmRelease r",
        ),
        ({"annotations": {"argocd.argoproj.io/tracking-id": "app:workerpool.dev/WorkerPool:ns/p"}}, "Argo CD"),
        ({"managedFields": [{"manager": "argocd-controller"}]}, "Argo CD"),
        ({"annotations": {"meta.helm.sh/release-name": "r"}}, "the Helm release r"),
        ({"labels": {"app.kubernetes.io/instance": "mine"}, "managedFields": [{"manager": "kubectl"}]}, ""),
    ],
)
def test_undo_names_what_owns_the_pool(meta, owner):
    assert (owner_warning(meta) or "").partition(" owns")[0] == owner


def test_undo_goes_back_to_refused_args_only_if_the_pool_still_runs_with_them(capsys):
    def spec(*args):
        return {"models": [model(path="hf://acme/m", args=list(args))]}

    earlier = Revision(1, json.dumps(spec("--revision=v2")))
    still = Settled(spec(), lastValidSpec=earlier.source).live
    assert blueprint_at(still, earlier).groups["m-e"].settings.args == ["--revision=v2"]

    corrected = Settled(spec(), lastValidSpec=json.dumps(spec())).live
    with pytest.raises(typer.Exit):
        blueprint_at(corrected, earlier)
    assert "revision 1 cannot run: spec.models[0].args: the engine would ignore --revision" in capsys.readouterr().err
