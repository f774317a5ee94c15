"""A large suite that is clearly worse is not asked to its end. On the real CLI."""

import re

import pytest

from dev.stand_ins.projects import MODELS, examples
from evalshift_ci import rule
from harness.pull import ONE_MODEL, prompt
from harness.scenes import BREAK, expect


def test_half_of_400_broken_is_red_within_160_calls_though_that_half_comes_last(job, pull):
    pull.edit(examples(200, "cite") + examples(200), {}, {"prompts": [prompt("now {q}")]})
    outcome, calls = pull.run()
    asked = len(calls) // 2
    assert len(calls) <= 160
    expect(outcome, "fail", f"of {asked} examples broke", f"the other {400 - asked} were not asked")
    assert outcome.results[0]["comparisons"][0]["compared"] == asked
    assert not re.search("left out:|has no base", job.comment, re.IGNORECASE)


@pytest.fixture
def pull_of(job, pull):
    """Makes a pull request that breaks every example. Here a suite of over 20 counts as large."""

    def made(size, defaults=ONE_MODEL):
        job.limits["evalshift_ci.rule.EARLY_STOP_EXAMPLES"] = 20
        pull.edit(examples(size), {}, BREAK, defaults=defaults | {"concurrency": 2})
        return pull

    return made


def test_the_smallest_large_suite_is_stopped(pull_of):
    assert rule.EARLY_STOP_EXAMPLES == 100
    expect(pull_of(21).run()[0], "fail", "were not asked")


@pytest.mark.parametrize(
    ("size", "defaults", "inputs"),
    [
        (20, ONE_MODEL, {}),
        (21, ONE_MODEL, {"min_pass_rate": "0.1"}),
        (21, ONE_MODEL, {"hosted": "true"}),
        (21, MODELS, {}),
    ],
    ids=["small", "floor", "push", "migration"],
)
def test_what_needs_every_answer_gets_them(pull_of, size, defaults, inputs):
    outcome, calls = pull_of(size, defaults).run(**inputs)
    expect(outcome, "fail", f"{size} of {size} examples broke")
    assert len(calls) == 2 * size * len(set(defaults.values()))


def test_whoever_accepts_a_regression_is_shown_all_of_it(job, pull_of):
    job.github.permissions, job.github.labels = {"maintainer": "write"}, ["accepted"]
    pull = pull_of(21)
    labelled = {
        "action": "labeled",
        "label": {"name": "accepted"},
        "sender": {"login": "maintainer"},
    }
    outcome, _ = pull.run(event=job.world.pull_request() | labelled, accept_label="accepted")
    expect(outcome, "conditional_pass", "accepted by maintainer", "21 of 21 examples broke")
