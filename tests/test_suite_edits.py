"""Edits by which a pull request could pass with worse answers."""

import pytest

from dev.stand_ins.projects import LOOSE_LATENCY, examples
from harness.pull import CITES, prompt
from harness.reading import unfolded_lines
from harness.scenes import REWORD, ROWS, ends

EXPECTING = [row | {"expected": {"answer": "yes"}, "tags": ["a"]} for row in ROWS]
REGEX = CITES["structural"][0]
LENGTH = {"type": "length", "min_chars": 5}
STRICT = LOOSE_LATENCY | {"slices": {"a": {"max_overall_regression_rate": 0.01}}}


@pytest.mark.parametrize(
    ("after", "rows", "said"),
    [
        ({}, EXPECTING[2:], "2 examples (question-00, question-01) deleted, of 10"),
        (
            {},
            [EXPECTING[0] | {"expected": {"answer": "no"}}, *EXPECTING[1:]],
            "expected edited in 1 example (question-00): question-00: "
            '{"answer": "yes"} → {"answer": "no"}',
        ),
        (
            {},
            [EXPECTING[0] | {"tags": []}, *EXPECTING[1:]],
            "(question-00) taken out of the a slice",
        ),
        ({"evaluators": {"structural": [LENGTH]}}, None, "evaluator structural.regex removed"),
        (
            {"evaluators": {"structural": [REGEX | {"blocking": False}, LENGTH]}},
            None,
            "structural.regex no longer blocks",
        ),
        (
            {"evaluators": {"structural": [REGEX, LENGTH | {"min_chars": 1}]}},
            None,
            "structural.length: min_chars 5 → 1",
        ),
        (
            {"migration_policy": STRICT | {"min_equivalence_rate": 0.5}},
            None,
            "min_equivalence_rate loosened, 0.75 → 0.5",
        ),
        ({"migration_policy": LOOSE_LATENCY}, None, "the a slice's limits removed"),
    ],
    ids=["deleted", "expected", "tag", "dropped", "advisory", "bound", "limit", "slice"],
)
def test_a_change_to_the_yardstick_is_named_at_the_top(job, pull, after, rows, said):
    shared = {"evaluators": {"structural": [REGEX, LENGTH]}, "migration_policy": STRICT}
    pull.edit(EXPECTING, {}, after, rows, **shared)
    outcome, calls = pull.run()
    assert (ends(outcome), calls) == ((0, "conditional_pass"), [])
    assert said in unfolded_lines(job.comment)[4]


def test_a_tighter_yardstick_needs_no_caveat(pull):
    tighter = {"evaluators": {"structural": [LENGTH, REGEX]}, "migration_policy": STRICT}
    pull.edit(ROWS, {}, tighter | REWORD, EXPECTING + examples(1, "added"))
    assert ends(pull.run()[0]) == (0, "pass")


def test_a_public_repository_is_shown_no_prompt_text(job, pull):
    changed = [row | {"expected": {"answer": "private"}} for row in EXPECTING]
    pull.edit(EXPECTING, {}, {"prompts": [prompt("private {q}")]}, changed)
    outcome, _ = pull.run(repo_private="false")
    assert ends(outcome) == (1, "fail")
    assert "private" not in job.comment + outcome.summary + outcome.log + str(outcome.outputs)
