import contextlib
import http.client
import shutil

import pytest

from testbed.waiting import wait_for
from tests.endpoint.servers import KEY, ask, error_of, raw, response_on, send
from workerpool.manifests.endpoint import READINESS_PATH


@pytest.mark.parametrize("key", [None, "", "wrong", KEY[:-1], KEY + "x", KEY.upper(), "alice", "é"])
def test_a_wrong_key_gets_401_before_it_learns_anything(replica, router, key):
    for request in ({}, {"body": {"model": "nope"}}, {"path": "/v1/models", "method": "GET"}, {"path": "/pause"}):
        assert error_of(ask(replica, key=key, **request)) == (401, "invalid_api_key")
    assert not router.requests


def test_a_key_is_neither_passed_on_nor_logged_nor_in_the_metrics(replica, router):
    assert ask(replica, X_Api_Key=KEY, Cookie=KEY, Traceparent="00-1-2-01").status == 200
    assert ask(replica, key=None, X_Api_Key=KEY).status == 200
    with raw(replica, f"GET / HTTP/1.1\r\nAuthorization: Bearer {KEY}\x01\r\n\r\n".encode()) as sock:
        assert response_on(sock).status == 400
    assert router.requests[0].headers["Traceparent"] == "00-1-2-01"
    assert not [request for request in router.requests if KEY in str(request.headers)]
    assert KEY not in replica.log()
    assert replica.metric("requests_total", key="alice") and not replica.metric("requests_total", key=KEY)


def test_keys_rotate_without_a_restart_and_a_missing_or_empty_secret_lets_nobody_in(start_replica):
    replica = start_replica(keys={"blank": " \n"})

    def accepted():
        return [key for key in ("", "old", "new") if ask(replica, key=key).status == 200]

    assert accepted() == []
    (replica.keys / "..data").mkdir()  # The kubelet's own entries are not keys.
    (replica.keys / "removed").symlink_to("..data/removed")
    (replica.keys / "bob").write_text("old\n")
    wait_for(lambda: accepted() == ["old"], "the first key")
    (replica.keys / "bob").write_bytes("new\r\n".encode("utf-8-sig"))
    wait_for(lambda: accepted() == ["new"], "the rotated key")
    shutil.rmtree(replica.keys)
    wait_for(lambda: accepted() == [], "the Secret's removal")
    assert ask(replica, path="/health", method="GET", key=None).status == 200


def test_engines_with_a_key_of_their_own_get_that_key(replica, router):
    router.default = lambda exchange: exchange.answer(200 if exchange.headers["Authorization"] == "Bearer own" else 401)
    refused = ask(replica)
    assert error_of(refused) == (502, "engine_key_refused")
    assert b"engineKeysSecret" in refused.data
    (replica.engine_keys / "m").write_text("own\n")
    wait_for(lambda: ask(replica).status == 200, "the engines' key to be used")
    (replica.engine_keys / "m").unlink()
    wait_for(lambda: ask(replica).status == 502, "the engines' key to be forgotten")


def test_a_replica_is_ready_once_it_has_had_its_keys_and_stays_so_when_they_are_revoked(start_replica):
    def is_ready():
        connection = http.client.HTTPConnection(replica.admin_url.removeprefix("http://"), timeout=30)
        with contextlib.closing(send(connection, path=READINESS_PATH, method="GET")):
            return connection.getresponse().status == 200

    replica = start_replica(keys={})
    (replica.keys / "alice").write_text(KEY)
    wait_for(lambda: ask(replica).status == 200, "the clients' keys")
    assert not is_ready()
    (replica.engine_keys / "m").write_text("own")
    wait_for(is_ready, "the engines' keys too")
    shutil.rmtree(replica.keys)
    wait_for(lambda: ask(replica).status == 401, "the keys to be revoked")
    assert is_ready()
