"""A large suite that is clearly worse is not asked to its end. On the real CLI."""

import re

import pytest

from dev.stand_ins.projects import MODELS, examples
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


@pytest.mark.parametrize(
    ("size", "defaults", "inputs"),
    [
        (100, ONE_MODEL, {}),
        (101, ONE_MODEL, {"min_pass_rate": "0.1"}),
        (101, ONE_MODEL, {"hosted": "true"}),
        (101, MODELS, {}),
    ],
    ids=["small", "floor", "push", "migration"],
)
def test_what_needs_every_answer_gets_them(pull, size, defaults, inputs):
    pull.edit(examples(size), {}, BREAK, defaults=defaults)
    outcome, calls = pull.run(**inputs)
    expect(outcome, "fail", f"{size} of {size} examples broke")
    assert len(calls) == 2 * size * len(set(defaults.values()))


def test_whoever_accepts_a_regression_is_shown_all_of_it(job, pull):
    job.github.permissions, job.github.labels = {"maintainer": "write"}, ["accepted"]
    pull.edit(examples(101), {}, BREAK)
    labelled = {
        "action": "labeled",
        "label": {"name": "accepted"},
        "sender": {"login": "maintainer"},
    }
    outcome, _ = pull.run(event=job.world.pull_request() | labelled, accept_label="accepted")
    expect(outcome, "conditional_pass", "accepted by maintainer", "101 of 101 examples broke")
