import pytest

from workerpool.api.pool import Pool, parse_spec
from workerpool.api.schema import SpecError
from workerpool.plan.checks import worker_specs

KEYED = {"keysSecret": "keys", "host": "llm.example.com"}


def model(name="m", **fields):
    return {"name": name, "path": "/m", "runtime": "vllm", "image": "e:1", "engines": [{"name": "e"}], **fields}


def blueprint(endpoint, *models, **spec):
    return worker_specs(Pool("p", "ns"), parse_spec({"endpoint": endpoint, "models": [*models] or [model()], **spec}))


def template(**spec):
    return {"podTemplate": {"spec": spec}}


@pytest.mark.parametrize(
    ("endpoint", "problem"),
    [
        ({"host": "llm.example.com"}, "host: anyone who can reach it could use the models; set keysSecret"),
        (KEYED | {"host": "https://llm.example.com"}, "host: String should match"),
        ({"tlsSecret": "tls"}, "tlsSecret: has no effect without host"),
        (KEYED | {"gateway": {"name": "g"}, "ingressClassName": "nginx"}, "ingressClassName: is for an Ingress"),
        ({"serviceName": "p-m"}, "serviceName: p-m is kept for the Service of spec.models[0]"),
        ({"serviceName": "p-endpoint-pods"}, "serviceName: p-endpoint-pods is kept for the replicas"),
        ({"clients": [{"name": "a"}]}, "clients: clients are told apart by their keys; set keysSecret"),
        (KEYED | {"clients": [{"name": "a"}] * 2}, "clients[1].name: spec.endpoint.clients[0] is also for a"),
        (KEYED | {"clients": [{"name": "a", "models": ["n"]}]}, "clients[0].models[0]: there is no model, alias or"),
        ({"corsOrigins": ["https://chat.example.com/"]}, "corsOrigins[0]: must be * or an origin"),
        ({"replicas": 0}, "replicas: must be greater than or equal to 1"),
        (template(hostNetwork=True), "podTemplate.spec.hostNetwork: the endpoint's ports are fixed"),
        (template(containers=[{"name": "worker"}]), "podTemplate.spec.containers: worker has no image; the generated"),
        (template(containers=None), "podTemplate.spec: would remove the endpoint container"),
        (template(volumes={}), "podTemplate.spec.volumes: must be a list"),
        ({"podTemplate": {"metadata": {"labels": {"workerpool.dev/pool": "p"}}}}, "podTemplate.metadata: workerpool"),
    ],
)
def test_a_bad_endpoint_is_refused_with_its_field_and_its_fix(endpoint, problem):
    with pytest.raises(SpecError) as refusal:
        blueprint(endpoint)
    [said] = refusal.value.problems
    assert said.startswith(f"spec.endpoint.{problem}")


@pytest.mark.parametrize(
    ("models", "problem"),
    [
        ([model("a"), model("b", servedName="a")], r"models\[1\].servedName: spec.models\[0\] is also served as a"),
        ([model("endpoint")], r"models\[0\].name: the name endpoint is taken"),
        ([model("endpoint-pods")], r"models\[0\].name: the name endpoint-pods is taken"),
        ([model(args=["--api-key=k"])], "engineKeysSecret: the model m asks for an API key"),
        ([model(env=[{"name": "VLLM_API_KEY", "value": "k"}])], "engineKeysSecret: the model m asks for an API key"),
    ],
)
def test_models_that_run_without_an_endpoint_may_not_fit_one(models, problem):
    blueprint(None, *models)
    with pytest.raises(SpecError, match=problem):
        blueprint({}, *models)


@pytest.mark.parametrize(
    "other",
    [
        {"servedName": "x"},
        {"aliases": ["x"]},
        {"adapters": [{"name": "x", "path": "/x"}]},
        {"args": ["--lora-modules", "x=/x"]},
    ],
)
def test_an_alias_is_no_other_name_that_clients_send(other):
    with pytest.raises(SpecError, match=r"models\[1\].aliases\[0\]: .*spec.models\[0\].* is also served as x"):
        blueprint({}, model("a", **other), model("b", aliases=["x"]))


def test_an_endpoint_needs_a_model():
    with pytest.raises(SpecError, match="there is no model to serve"):
        worker_specs(Pool("p", "ns"), parse_spec({"endpoint": {}}))


def test_the_fixes_that_the_errors_name_are_accepted():
    keyed = model(args=["--api-key=k"])
    assert blueprint({"host": "llm.example.com", "allowAnonymous": True, "engineKeysSecret": "k"}, keyed).spec.endpoint


def test_an_endpoint_changes_no_revision():
    revisions = [
        {name: g.revision for name, g in blueprint(each, model(router={})).groups.items()} for each in (None, KEYED)
    ]
    assert revisions[0] == revisions[1]
    direct = blueprint(KEYED, model(aliases=["other"]))
    assert {name: group.revision for name, group in direct.groups.items()} == {"m-e": revisions[0]["m-e"]}


def worker(**fields):
    return {"workers": [{"name": "w", "image": "w:1", **fields}]}


JOB = {"ray": {"image": "ray:1", "job": {"entrypoint": "train"}}}


@pytest.mark.parametrize(
    ("fields", "spec", "has_router"),
    [
        ({}, {}, False),
        ({"router": None}, {}, False),
        ({"router": {}}, {}, True),
        ({"router": {"replicas": 2}}, {}, True),
        ({"router": {"kind": "none"}}, JOB, False),
        ({"engines": [{"name": role, "role": role} for role in ("prefill", "decode")]}, {}, True),
        ({"runtime": "sglang", "sessionServer": {}}, {}, True),
        ({}, JOB, True),
        ({"frozen": True}, JOB, False),
        ({"runtime": "llamacpp"}, JOB, False),
        ({"frozen": True}, {"ray": JOB["ray"] | {"job": {"entrypoint": "ask $(models.m.url)"}}}, True),
        ({}, worker(args=["--url=$(models.m.url)"]), True),
        ({}, worker(args=["--url=$$(models.m.url)"]), False),
        ({}, worker(env=[{"name": "HOST", "value": "$(groups.m-router.host)"}]), True),
        ({}, worker(dependsOn=["m-router"]), True),
        ({}, worker(dependsOn=["m-e"]), False),
    ],
)
def test_behind_an_endpoint_a_model_has_a_router_only_if_something_asks_for_one(fields, spec, has_router):
    assert ("m-router" in blueprint({}, model(**fields), **spec).groups) == has_router


def test_aliases_turn_the_endpoint_on():
    assert blueprint(None, model(aliases=["default"])).spec.endpoint
