"""Real engines answer the same through the endpoint as directly, and their own counters show the cache hits."""

import itertools
import json
import re

import anthropic
import openai
import pytest

from testbed.artifacts.images import IMAGE
from testbed.drivers import replica
from testbed.drivers.pools import Pool
from testbed.standins import IDENTITY
from testbed.waiting import wait_for
from tests.e2e.standin_pools import call, model, pool_key, service_url, url
from tests.engines.real_pools import ENDPOINT, PATIENCE, leaders, on_cpu
from tests.engines.recording import MODEL
from workerpool.api.guard import KEY_HEADER

pytestmark = pytest.mark.timeout(2 * PATIENCE)
ENGINES = {"llamacpp": 2, "vllm": 2, "sglang": 1}
STORING = {"vllm": {"VLLM_ENABLE_RESPONSES_API_STORE": "1"}}
EMBEDDER = "embedder"
# The prompt tokens that an engine says it has computed, as those of one metric less those of another.
COMPUTED = {
    "llamacpp": ("llamacpp:prompt_tokens_total", "none"),
    "vllm": ("vllm:prefix_cache_queries_total", "vllm:prefix_cache_hits_total"),
}
QUESTION = "What is the capital of France?"
MESSAGES = [{"role": "user", "content": QUESTION}]
CHAT = {"model": MODEL, "messages": MESSAGES, "max_tokens": 4, "temperature": 0}
TEXT = {"model": MODEL, "prompt": "The capital of France is", "max_tokens": 4, "temperature": 0}
MESSAGE = {"model": MODEL, "messages": MESSAGES, "max_tokens": 4, "extra_body": {"temperature": 0}}
RESPONSE = {"model": MODEL, "input": QUESTION, "max_output_tokens": 4, "temperature": 0}
TOOL = {"type": "function", "function": {"name": "now"}}
PAIR = {"model": MODEL, "query": "a", "documents": ["a", "b"], "text_1": "a", "text_2": "b"}
# They differ between any two answers of one engine, the first of which may have filled its cache.
PASSING = re.compile(
    r"(\w+_)?id|created|\w+_at|timings|metadata|cache\w+|\w+_tokens_details|input_tokens|metrics|\w+_number"
)
PIECE = re.compile(r'"(?:content|text|delta)": "((?:[^"\\]|\\.)*)"')
FINGERPRINT = re.compile(r', "system_fingerprint": "[^"]*"')


def streamed(events):
    """A busy engine puts several tokens into one event. vLLM's fingerprint is in the usage event, if there is one."""
    lines = [json.dumps(lasting(event)) for event in events]
    text = "".join(found for line in lines for found in PIECE.findall(line))
    shapes = (FINGERPRINT.sub("", PIECE.sub("", line)) for line in lines)
    return [text, *(shape for shape, _ in itertools.groupby(shapes))]


def continued(api):
    first = api.responses.create(**RESPONSE, store=True)
    fetched = api.responses.retrieve(first.id)
    return [fetched, api.responses.create(**RESPONSE | {"input": "And of Spain?"}, previous_response_id=first.id)]


def posted(path, body):
    return lambda api, _: api.post(f"{str(api.base_url).removesuffix('/v1/')}{path}", body=body, cast_to=object)


REQUESTS = {
    "chat": lambda api, _: api.chat.completions.create(**CHAT),
    "chat, streamed": lambda api, _: streamed(api.chat.completions.create(**CHAT, stream=True)),
    "chat, streamed with usage": lambda api, _: streamed(
        api.chat.completions.create(**CHAT, stream=True, stream_options={"include_usage": True})
    ),
    "a tool without parameters": lambda api, _: api.chat.completions.create(**CHAT, tools=[TOOL], tool_choice="none"),
    "fields of the engine's own": lambda api, _: api.chat.completions.create(
        **CHAT, extra_body={"grammar": 'root ::= "yes"', "return_token_ids": True, "cache_salt": "x"}
    ),
    "completions": lambda api, _: api.completions.create(**TEXT),
    "completions, streamed": lambda api, _: streamed(api.completions.create(**TEXT, stream=True)),
    "token ids": lambda api, _: api.completions.create(**TEXT | {"prompt": [504, 3575, 282]}),
    "too long": lambda api, _: api.completions.create(**TEXT | {"prompt": "word " * 5000}),
    "messages": lambda _, api: api.messages.create(**MESSAGE),
    "messages, streamed": lambda _, api: streamed(api.messages.create(**MESSAGE, stream=True)),
    "count tokens": lambda _, api: api.messages.count_tokens(model=MODEL, messages=MESSAGES).input_tokens,
    "responses": lambda api, _: api.responses.create(**RESPONSE),
    "responses, streamed": lambda api, _: streamed(api.responses.create(**RESPONSE, stream=True)),
    "responses, fetched and continued": lambda api, _: continued(api),
    "embeddings": lambda api, _: api.embeddings.create(model=MODEL, input="a"),
    "rerank": posted("/v1/rerank", PAIR),
    "score": posted("/v1/score", PAIR),
    "tokenize": posted("/tokenize", {"model": MODEL, "prompt": QUESTION, "content": QUESTION}),
    "audio": lambda api, _: api.audio.transcriptions.create(model=MODEL, file=("a.wav", b"RIFF")),
}
ANSWERED_BY_ALL = {name for name in REQUESTS if name.startswith(("chat", "completions", "token", "messages"))}


def llamacpp(name, replicas, *args):
    args = ["--ctx-size", "1024", "--parallel", "1", "--threads", "1", *args]
    engine = {"name": "engine", "replicas": replicas}
    return model(name, "llamacpp", engine, path="/models/smollm2-135m-instruct.gguf", args=args)


@pytest.fixture(scope="module", params=ENGINES)
def runtime(request):
    return request.param


@pytest.fixture(scope="module")
def pool(real_cluster, runtime):
    if runtime == "llamacpp":
        models = [llamacpp(MODEL, ENGINES[runtime]), llamacpp(EMBEDDER, 1, "--embeddings", "--pooling", "mean")]
    else:
        command, fields = on_cpu(runtime, env=STORING.get(runtime))
        models = [model(MODEL, runtime, {"name": "engine", "command": command, "replicas": ENGINES[runtime]}, **fields)]
    with real_cluster.scope():
        real_cluster.operator(f"--endpoint-image={IMAGE}")
        made = Pool(real_cluster, "cpu", env=IDENTITY, models=models, endpoint=ENDPOINT | {"replicas": 2})
        made.settled(PATIENCE)
        wait_for(lambda: call(f"{service_url(real_cluster, 'cpu')}/v1/models"), "the Service")
        yield made


def clients(base, **headers):
    """Each request has a connection of its own, so the Service spreads them over the replicas."""
    headers["Connection"] = "close"
    options = {"api_key": "none", "max_retries": 0, "timeout": PATIENCE, "default_headers": headers}
    return openai.OpenAI(base_url=f"{base}/v1", **options), anthropic.Anthropic(base_url=base, **options)


def both_ways(pool, name=MODEL):
    engine = leaders(pool, model=name)[0]
    direct = clients(url(engine), **{KEY_HEADER: pool_key(pool.cluster, engine)})
    return direct, clients(service_url(pool.cluster, "cpu"))


def lasting(value):
    if hasattr(value, "model_dump"):
        return lasting(value.model_dump(exclude_none=True, warnings=False))
    if isinstance(value, dict):
        return {key: lasting(each) for key, each in value.items() if not PASSING.fullmatch(key)}
    if isinstance(value, list):
        return [lasting(each) for each in value]
    return value


def outcome(send, apis):
    try:
        return 200, lasting(send(*apis))
    except (openai.APIStatusError, anthropic.APIStatusError) as error:
        # Where an engine stores no response, the endpoint says so itself.
        return error.status_code, "/responses/" in error.request.url.path or error.response.text


def test_the_engines_own_counters_show_that_each_turn_finds_its_cache(pool, runtime):
    """It comes first, since a new conversation goes to the emptiest cache."""
    if runtime not in COMPUTED:
        pytest.skip("it has one engine here")

    def computed():
        total, cached = COMPUTED[runtime]
        engines = map(url, leaders(pool, model=MODEL))
        return [replica.metric(engine, total) - replica.metric(engine, cached) for engine in engines]

    _, (api, _) = both_ways(pool)
    chats = [[{"role": "user", "content": f"{topic} is a word. " * 60}] for topic in ("Apple", "Boat", "Cloud", "Dog")]
    rounds = [computed()]
    for order in ((0, 1, 2, 3), (3, 1, 0, 2)):
        for index in order:
            reply = api.chat.completions.create(**CHAT | {"messages": chats[index]}).choices[0].message.content
            chats[index] += [{"role": "assistant", "content": reply}, {"role": "user", "content": "Go on."}]
        rounds.append(computed())

    before, first, second = rounds
    print(f"prompt tokens computed by each engine: {rounds}")
    assert all(after > earlier + 200 for earlier, after in zip(before, first, strict=True))
    # One turn at the wrong engine would add a fifth, and vLLM computes the rest of a block of 128 tokens again.
    assert sum(second) - sum(first) < (0.15 if runtime == "llamacpp" else 0.35) * (sum(first) - sum(before))


def test_the_answers_agree(pool):
    assert not pool.pods(component="router")
    direct, through = both_ways(pool)
    outcomes = {name: (outcome(send, direct), outcome(send, through)) for name, send in REQUESTS.items()}
    print(json.dumps({name: pair for name, pair in outcomes.items() if pair[0] != pair[1]}))
    print(json.dumps({name: status for name, ((status, _), _) in outcomes.items()}))
    assert {name: pair for name, pair in outcomes.items() if pair[0] != pair[1]} == {}
    assert {name for name, ((status, _), _) in outcomes.items() if status == 200} >= ANSWERED_BY_ALL

    [own] = direct[0].models.list()
    length = getattr(own, "max_model_len", None) or own.meta["n_ctx"]
    assert through[0].models.retrieve(MODEL).max_model_len == length


def test_embeddings_agree(pool, runtime):
    if runtime != "llamacpp":
        pytest.skip("only llama.cpp has a model for embeddings here")
    direct, through = (api.embeddings.create(model=EMBEDDER, input=["a", "b"]) for api, _ in both_ways(pool, EMBEDDER))
    assert direct.data[1].embedding == pytest.approx(through.data[1].embedding, abs=1e-3)


def test_a_streams_tokens_are_counted_as_the_engine_counts_them_in_a_whole_reply(pool):
    def counted():
        pods = pool.cluster.list("pods", "workerpool.dev/endpoint=cpu")
        admins = [f"http://{pod['status']['podIP']}:8001" for pod in pods]
        kinds = ("prompt", "completion")
        return [
            sum(replica.metric(at, "tokens_total", type=kind, estimated="false") for at in admins) for kind in kinds
        ]

    direct, through = both_ways(pool)
    usage = direct[0].chat.completions.create(**CHAT).usage
    for name in ("chat, streamed", "messages", "messages, streamed", "responses, streamed"):
        prompt, completion = counted()
        REQUESTS[name](*through)
        expected = [prompt + usage.prompt_tokens, completion + usage.completion_tokens]
        wait_for(lambda expected=expected: counted() == expected, f"{name} to be counted", 10)
