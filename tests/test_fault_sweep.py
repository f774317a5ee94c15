"""Fails each request of a job, in turn, in many ways, and checks what must always hold.

Each scene is a job that has to end red, and that does as little as it can besides its requests.
"""

import itertools
import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from dev.stand_ins import github, hosted, projects
from dev.stand_ins.server import Reply, Server
from dev.stand_ins.world import PROVIDER_KEY
from evalshift_ci.remote import statuses
from evalshift_ci.remote.comments import MARKER
from harness.pull import CITES, ONE_MODEL, obedient, prompt

ROWS = projects.examples(5, "SHORT")
PUSH = {"GITHUB_EVENT_NAME": "push", "GITHUB_REF": "refs/heads/main", "GITHUB_REF_NAME": "main"}
PUSH["GITHUB_SHA"] = github.HEAD
NOTES = ("evalshift/baseline", "evalshift/accepted")


def reports(job, chance):
    """Fails for want of a policy, before the CLI is given a command."""
    job.write(ROWS, migration_policy=None)
    job.github.files = [{"filename": "prompts/a.py"}]
    inputs = {"hosted": "false", "require_policy": "true", "compare_base": "false"}
    return inputs | {"paths": "prompts/**"}


def edits(job, chance):
    job.github.author = {"login": "token-user", "type": "User"}
    job.github.add_comment(f"{MARKER}\nolder", job.github.author)
    return reports(job, chance)


def starts_or_edits(job, chance):
    return chance.choice([reports, edits])(job, chance)


def is_denied(job, chance):
    """An error is not the worst result, so the job looks for another step's."""
    job.hosted.override("preflight", hosted.error(402, "Quota"))
    return {"compare_base": "false"}


def by_policy(job, chance):
    """Fails both by its policy and against its baseline."""
    job.write(ROWS)
    job.diff_says(4)
    return {"compare_base": "false"}


def pushes(job, chance):
    return by_policy(job, chance) | {"fail_on": chance.choice(["policy", "regression"])}


def notes_its_baseline(job, chance):
    event = {"ref": PUSH["GITHUB_REF"]}
    return by_policy(job, chance) | {"fail_on": "regression", "env": PUSH, "event": event}


def reruns_a_push(job, chance):
    """The latest baseline is its own first attempt, against which it would pass."""
    inputs = notes_its_baseline(job, chance)
    job.diff_says(0)
    job.hosted.override("/earlier/diff/", Reply({"aggregate_delta": {"regressions": 4}}))
    note = statuses.baseline_note(("evalshift.yaml", "golden.jsonl", "main"), "earlier")
    job.github.statuses.append(note.payload | {"sha": github.HEAD})
    return inputs | {"env": PUSH | {"GITHUB_RUN_ATTEMPT": "2"}}


def breaks_a_prompt(job, chance):
    """With no git, and one model, so that only the base can make it red."""
    job.provider.script = obedient
    job.write(ROWS, defaults=ONE_MODEL, evaluators=CITES, prompts=[prompt("cite {q}")])
    job.branch_off()
    job.write(ROWS, defaults=ONE_MODEL, evaluators=CITES, prompts=[prompt("answer {q}")])
    return {"hosted": "false"}


def has_no_merge_commit(job, chance):
    return breaks_a_prompt(job, chance) | {"env": {"GITHUB_SHA": github.HEAD}}


def has_large_files(job, chance):
    job.github.largest_inline = 0
    return breaks_a_prompt(job, chance)


def is_labelled_by_a_reader(job, chance):
    event = job.world.pull_request()
    event |= {"action": "labeled", "label": {"name": "accept"}, "sender": {"login": "someone"}}
    return reports(job, chance) | {"accept_label": "accept", "event": event}


def is_labelled_by_a_writer(job, chance):
    job.github.permissions["someone"] = "write"
    return is_labelled_by_a_reader(job, chance)


def has_lost_its_label(job, chance):
    accepted = statuses.acceptance(github.PULL, "someone")
    job.github.statuses.append(accepted.payload | {"sha": github.HEAD})
    return breaks_a_prompt(job, chance) | {"accept_label": "accept"}


def has_an_older_commits_label(job, chance):
    job.github.labels = ["accept"]
    return breaks_a_prompt(job, chance) | {"accept_label": "accept"}


@dataclass(frozen=True)
class Target:
    """Of the requests that match, those that hold `saying` and come `after` such a one."""

    scene: Callable
    server: str
    pattern: str
    saying: str = ""
    after: str = ""

    def __str__(self):
        return f"{self.scene.__name__} {self.pattern}"


STATUS, SET_STATUS = "GET .*/commits/.*/status$", "POST .*/statuses/"
REQUESTS = [
    Target(reports, "github", "GET .*/pulls/7/files$"),
    Target(starts_or_edits, "github", SET_STATUS),
    Target(starts_or_edits, "github", STATUS),
    Target(is_denied, "github", "GET .*/commits/.*/statuses$"),
    Target(starts_or_edits, "github", "GET .*/issues/7/comments$"),
    Target(starts_or_edits, "github", "GET .*/pulls/7$"),
    Target(reports, "github", "POST .*/issues/7/comments$"),
    Target(edits, "github", "GET .*/user$"),
    Target(edits, "github", "PATCH .*/issues/comments/"),
    Target(pushes, "hosted", "POST /runs/preflight$"),
    Target(pushes, "hosted", "POST /runs$"),
    Target(pushes, "hosted", "PUT /uploads/"),
    Target(pushes, "hosted", "POST .*/finalize$"),
    Target(pushes, "hosted", "GET .*/baseline-compatible$"),
    Target(pushes, "hosted", "GET .*/diff/"),
    Target(by_policy, "hosted", "GET .*/policy-check$"),
    Target(notes_its_baseline, "github", SET_STATUS, saying="evalshift/baseline"),
    Target(reruns_a_push, "github", STATUS, after="finalize"),
    Target(breaks_a_prompt, "github", "GET .*/git/commits/e+$"),
    Target(has_no_merge_commit, "github", "GET .*/compare/"),
    Target(breaks_a_prompt, "github", f"GET .*/git/commits/{github.BASE[:7]}"),
    Target(breaks_a_prompt, "github", "GET .*/contents/"),
    Target(has_large_files, "github", "GET .*/git/blobs/"),
    Target(is_labelled_by_a_reader, "github", "GET .*/permission$"),
    Target(is_labelled_by_a_writer, "github", SET_STATUS, saying="evalshift/accepted"),
    Target(has_lost_its_label, "github", "GET .*/pulls/7$"),
    Target(has_an_older_commits_label, "github", STATUS, after="pulls/7$"),
]
FIELDS = (
    "id status reason head body login statuses budgets api_diff_url aggregate_delta view_url "
    "baseline_run sha parents merge_base_commit content encoding permission labels"
)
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
# One function meets the other faults for every request, so each request takes one, in turn.
FOR_EACH = ["500", "wrong-types"]
IN_TURN = itertools.cycle(fault for fault in FAULTS if fault not in FOR_EACH)
CASES = [(target, fault) for target in REQUESTS for fault in (*FOR_EACH, next(IN_TURN))]


def strike(job, target, reply, times, lands):
    """Returns a list that gets each request that was failed."""
    struck, server = [], getattr(job, target.server)
    is_picky = target.saying or target.after

    def answer(request):
        is_due = not target.after or job.github.seen(target.after) + job.hosted.seen(target.after)
        if is_due and target.saying.encode() in request.content and len(struck) < times:
            struck.append(request)
            return reply
        return None

    # An override that is used up leaves the scene's own to answer.
    server.override(target.pattern, answer, times=math.inf if is_picky else times, lands=lands)
    return struck


def set_up(job, target, chance):
    job.hurry(ATTEMPT_SECONDS=0.4, REQUEST_SECONDS=0.9, MAX_REPLY_BYTES=200_000)
    job.limits["evalshift_action.PUSH_SECONDS"] = 3
    return target.scene(job, chance) | {"recheck": "false"}


@pytest.mark.parametrize("target", {t.scene: t for t in REQUESTS}.values(), ids=str)
def test_a_scene_is_red_and_makes_no_request_that_the_sweep_leaves_out(job, target):
    outcome = job.run(**set_up(job, target, random.Random(0)))
    assert outcome.outputs["verdict"] == ("error" if target.scene is is_denied else "fail")
    for name in ("github", "hosted"):
        swept = "|".join(each.pattern for each in REQUESTS if each.server == name)
        assert [str(r) for r in getattr(job, name).requests if not re.search(swept, str(r))] == []


@pytest.mark.parametrize(("target", "fault"), CASES, ids=str)
def test_a_fault(job, target, fault):
    chance = random.Random(f"{target} {fault}")
    inputs = set_up(job, target, chance)
    with Server() as elsewhere:
        reply = FAULTS[fault] or Reply(status=307, headers={"Location": elsewhere.url})
        struck = strike(job, target, reply, chance.choice([1, math.inf]), chance.random() < 0.5)
        outcome = job.run(**inputs)  # which also looks for a traceback

    assert struck
    assert (outcome.code, outcome.outputs["conclusion"]) == (1, "failure")
    green = [status["context"] for status in job.github.statuses if status["state"] == "success"]
    assert [name for name in green if not name.startswith(NOTES)] == []
    if target.scene is is_labelled_by_a_reader:
        assert statuses.ACCEPTED_BY not in str(job.github.statuses)
    assert len(job.github.comments) <= 1
    assert not any("✅" in comment["body"] for comment in job.github.comments)
    assert len(job.provider.calls) in (0, 2 * len(ROWS))
    assert elsewhere.requests == []
    assert not re.search(f"{hosted.TOKEN}|{PROVIDER_KEY}", repr(job.github.requests))
    assert not re.search(f"{github.TOKEN}|{PROVIDER_KEY}", repr(job.hosted.requests))
