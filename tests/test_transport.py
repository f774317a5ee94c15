"""Retries, deadlines and limits, over real HTTP."""

import time
from email.utils import formatdate

import pytest

from dev.stand_ins.server import Reply, Server
from evalshift_ci.remote import transport
from evalshift_ci.remote.transport import Api, RequestError


@pytest.fixture
def server():
    with Server() as running:
        running.override("", Reply({"ok": True}))
        yield running


@pytest.fixture
def waits(monkeypatch):
    asked = []
    monkeypatch.setattr(transport.time, "sleep", asked.append)
    return asked


@pytest.mark.parametrize(
    "fault",
    [Reply(status=500), Reply(status=503), Reply(manner="reset"), Reply({}, manner="cut")],
)
def test_a_passing_fault_is_retried_and_a_lasting_one_is_not_for_ever(server, waits, fault):
    server.override("", fault, times=3)
    assert Api(server.url).get("/a").flag("ok")
    server.override("", fault)
    with pytest.raises(RequestError):
        Api(server.url).get("/b")
    assert (waits, len(server.requests)) == ([0.5, 1, 2] * 2, 8)


@pytest.mark.parametrize(
    ("status", "headers", "body", "seconds"),
    [
        (429, lambda: {"Retry-After": "7"}, None, 7),
        (503, lambda: {"Retry-After": formatdate(time.time() + 40, usegmt=True)}, None, 40),
        (403, lambda: {"Retry-After": "7"}, None, 7),
        (403, lambda: {"X-RateLimit-Reset": str(int(time.time()) + 40)}, None, 40),
        (403, dict, {"message": "You have exceeded a secondary rate limit"}, 60),
        (429, lambda: {"Retry-After": "NaN"}, None, 60),
    ],
)
def test_a_rate_limit_is_waited_out_as_asked(server, waits, status, headers, body, seconds):
    server.override("", Reply(body, status, headers()), times=1)
    assert Api(server.url).get("/a").flag("ok")
    assert waits == [pytest.approx(seconds, rel=0.2)]


@pytest.mark.parametrize(
    "reply",
    [
        Reply(status=429, headers={"Retry-After": "3600"}),
        Reply(status=403, headers={"X-RateLimit-Remaining": "99", "X-RateLimit-Reset": "1"}),
        Reply(status=404),
    ],
    ids=["wait-too-long", "plain-403", "404"],
)
def test_what_waiting_cannot_mend_is_not_retried(server, waits, reply):
    server.override("", reply)
    with pytest.raises(RequestError, match=f"HTTP {reply.status}"):
        Api(server.url).get("/a")
    assert (waits, len(server.requests)) == ([], 1)


def test_a_dripping_reply_cannot_outlast_the_deadline(server):
    server.override("", Reply(manner="drip"))
    with pytest.raises(RequestError, match="timed out"):
        Api(server.url).within(0.3).get("/a")


def test_an_oversized_reply_is_refused(server):
    server.override("", Reply(b" " * transport.MAX_REPLY_BYTES + b"{}"))
    with pytest.raises(RequestError, match="over 32 MiB"):
        Api(server.url).get("/a")


def test_a_redirect_within_the_origin_keeps_the_method_and_the_body(server):
    server.override("/old", Reply(status=301, headers={"Location": "/new"}))
    Api(server.url, "secret").send("POST", "/old", {"a": 1})
    (moved,) = server.seen("POST /new")
    assert (moved.json, moved.headers["authorization"]) == ({"a": 1}, "Bearer secret")


@pytest.mark.parametrize("target", ["file:///etc/hostname", "http://[", "/a"])
def test_a_redirect_to_a_file_to_nonsense_or_to_itself_is_refused(server, target):
    server.override("", Reply(status=302, headers={"Location": target}))
    with pytest.raises(RequestError):
        Api(server.url).get("/a")


def test_a_token_that_http_cannot_carry_is_not_quoted(server):
    with pytest.raises(RequestError) as raised:
        Api(server.url, "first\nsecond").get("/a")
    assert "first" not in str(raised.value)
