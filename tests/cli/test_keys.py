import base64
import json

import pytest
import typer

from workerpool.cli import keys
from workerpool.cli.keys_delivery import Answer, answer_of, why_awaited
from workerpool.cli.keys_secret import KeysSecret, id_of
from workerpool.cli.replicas import Replica
from workerpool.kube.client import ApiError

ENTRIES = {"ide": b"\xef\xbb\xbfold\r\n\n  middle \nnew\n", "batch": b"only", "blank": b" \n"}
SECRET = KeysSecret("ns", "keys", {"data": {name: base64.b64encode(text).decode() for name, text in ENTRIES.items()}})
SILENCE = ApiError(503, "no route")


def test_an_entry_has_a_key_on_each_line_that_is_not_blank():
    assert SECRET.clients == {"batch": ["only"], "ide": ["old", "middle", "new"]}


@pytest.mark.parametrize(
    ("client", "key_id", "keep_newest", "revoked"),
    [
        ("ide", None, False, ["old", "middle", "new"]),
        ("ide", id_of("middle"), False, ["middle"]),
        ("ide", None, True, ["old", "middle"]),
        ("batch", None, True, []),
    ],
)
def test_a_revocation_takes_a_client_one_key_or_all_but_the_newest(client, key_id, keep_newest, revoked):
    assert keys.chosen(SECRET, client, key_id, keep_newest) == revoked


@pytest.mark.parametrize(
    ("client", "key_id", "message"),
    [("blank", None, "it has batch, ide\n"), ("batch", id_of("old"), f"it has {id_of('only')}\n")],
)
def test_an_unknown_client_or_id_is_refused_with_those_that_there_are(client, key_id, message, capsys):
    with pytest.raises(typer.Exit):
        keys.chosen(SECRET, client, key_id, keep_newest=False)
    assert capsys.readouterr().err.endswith(message)


def test_the_api_servers_own_401_is_no_refusal_of_the_key():
    assert answer_of(401, json.dumps({"error": {"code": "invalid_api_key"}}).encode()) == Answer.REFUSES
    assert isinstance(answer_of(401, json.dumps({"kind": "Status", "message": "Unauthorized"}).encode()), ApiError)
    assert isinstance(answer_of(200, b"<html>Sign in</html>"), ApiError)


@pytest.mark.parametrize(
    ("ready", "answers", "wanted", "awaited"),
    [
        (True, [Answer.ACCEPTS], Answer.ACCEPTS, None),
        (False, [Answer.REFUSES], Answer.ACCEPTS, "r still refuses the key"),
        (True, [SILENCE], Answer.ACCEPTS, "r is unknown: no route (503)"),
        (False, [SILENCE], Answer.ACCEPTS, None),
        (True, [Answer.REFUSES, Answer.REFUSES], Answer.REFUSES, None),
        (True, [Answer.REFUSES, Answer.ACCEPTS], Answer.REFUSES, "r still accepts the key"),
        (False, [SILENCE], Answer.REFUSES, "r is unknown: no route (503)"),
    ],
)
def test_silence_never_confirms_a_revocation(ready, answers, wanted, awaited):
    assert why_awaited(Replica("ns", "r", running=True, ready=ready, stopping=False), answers, wanted) == awaited
