"""Fails each request of a job, in turn, in each way, and checks what must always hold."""

import math
import random
import re

import pytest

from dev import ROOT
from dev.stand_ins import github, hosted
from dev.stand_ins.server import Reply, Server
from dev.stand_ins.world import PROVIDER_KEY
from evalshift_ci.render.comment import MARKER
from harness.job import FAILING, PASSING

# In the order that two jobs make them: one that starts the comment, and one that edits it.
REQUESTS = [
    ("github", "GET .*/pulls/7/files$"),
    ("github", "POST .*/statuses/"),
    ("github", "GET .*/commits/.*/status$"),
    ("hosted", "POST /runs/preflight$"),
    ("hosted", "POST /runs$"),
    ("hosted", "PUT /uploads/"),
    ("hosted", "POST .*/finalize$"),
    ("hosted", "GET .*/baseline-compatible$"),
    ("hosted", "GET .*/diff/"),
    ("hosted", "GET .*/policy-check$"),
    ("github", "GET .*/issues/7/comments$"),
    ("github", "GET .*/pulls/7$"),
    ("github", "POST .*/issues/7/comments$"),
    ("github", "GET .*/user$"),
    ("github", "PATCH .*/issues/comments/"),
]
FIELDS = "id status reason head body login statuses budgets api_diff_url aggregate_delta view_url"
FAULTS = {
    "500": Reply(status=500),
    "rate-limit": Reply(status=429, headers={"Retry-After": "0"}),
    "403": Reply({"error": 3, "message": []}, 403),
    "reset": Reply(manner="reset"),
    "timeout": Reply(manner="hang"),
    "drip": Reply(manner="drip"),
    "cut-short": Reply({"status": "pass"}, manner="cut"),
    "html": Reply(b"<html>\xff Bad gateway</html>"),
    "empty": Reply(),
    "wrong-types": Reply(dict.fromkeys(FIELDS.split(), ({"id": None}, 1))),
    "nan": Reply(dict.fromkeys(FIELDS.split(), math.nan)),
    "oversized": Reply(b" " * 300_000 + b"{}"),
    "redirect": None,
}


def prepare(job, edits, mode):
    """A pull request that fails both by its policy and against its baseline."""
    job.hurry(ATTEMPT_SECONDS=0.5, REQUEST_SECONDS=1.2, MAX_REPLY_BYTES=200_000)
    job.limits["evalshift_action.PUSH_SECONDS"] = 4
    job.write(FAILING)
    job.diff_says(6)
    job.github.files = [{"filename": "prompts/a.py"}]
    if edits:
        job.github.author = {"login": "token-user", "type": "User"}
        job.github.add_comment(f"{MARKER}\nolder", job.github.author)
    return {"paths": "prompts/**", "fail_on": mode}


def test_the_sweep_covers_every_request_and_the_docs_give_its_size(job):
    job.run(**prepare(job, edits=False, mode="policy"))
    job.github.comments.clear()
    job.run(**prepare(job, edits=True, mode="policy"))
    for name in ("github", "hosted"):
        patterns = [pattern for server, pattern in REQUESTS if server == name]
        made = getattr(job, name).requests
        assert all(getattr(job, name).seen(pattern) for pattern in patterns)
        assert all(re.search("|".join(patterns), str(request)) for request in made)
    docs = (ROOT / "DOCS.md").read_text(encoding="utf-8")
    assert f"{len(REQUESTS) * len(FAULTS)} faulted jobs" in docs


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("server", "pattern"), REQUESTS)
def test_a_fault(job, server, pattern, fault):
    chance = random.Random(f"{pattern} {fault}")
    edits = (
        "PATCH" in pattern or "user" in pattern or ("POST" not in pattern and chance.random() < 0.5)
    )
    inputs = prepare(
        job, edits, "policy" if "policy" in pattern else chance.choice(["policy", "regression"])
    )
    with Server() as elsewhere:
        reply = FAULTS[fault] or Reply(status=307, headers={"Location": elsewhere.url})
        times, lands = chance.choice([1, math.inf]), chance.random() < 0.5
        getattr(job, server).override(pattern, reply, times=times, lands=lands)
        outcome = job.run(**inputs)  # which also looks for a traceback

    assert getattr(job, server).seen(pattern)
    assert (outcome.code, outcome.outputs["conclusion"]) == (1, "failure")
    assert not [status for status in job.github.statuses if status["state"] == "success"]
    assert len(job.github.comments) <= 1
    assert not any("✅" in comment["body"] for comment in job.github.comments)
    assert len(job.provider.calls) in (0, 2 * len(PASSING))
    assert elsewhere.requests == []
    assert not re.search(f"{hosted.TOKEN}|{PROVIDER_KEY}", repr(job.github.requests))
    assert not re.search(f"{github.TOKEN}|{PROVIDER_KEY}", repr(job.hosted.requests))
