"""What a pull request is said to change: in what is sent, and in the suite that judges it."""

import pytest

from dev.stand_ins.projects import LOOSE_LATENCY, examples, write_project
from evalshift_ci.results import Purpose, Suite
from harness.planning import plan
from harness.pull import CITES, ONE_MODEL, prompt
from harness.reading import unfolded_lines
from harness.scenes import ROWS, TOOL, ends

EXPECTING = [row | {"expected": {"contains": "ships"}, "tags": ["a"]} for row in ROWS]
REGEX = CITES["structural"][0]
LENGTH = {"type": "length", "min_chars": 5}
STRICT = LOOSE_LATENCY | {"slices": {"a": {"max_overall_regression_rate": 0.01}}}
USUAL = {
    "prompts": [prompt("cite {q}"), prompt("cite again {q}", "again")],
    "defaults": ONE_MODEL,
    "evaluators": {"structural": [REGEX, LENGTH]},
    "migration_policy": STRICT,
}


@pytest.fixture
def edit(tmp_path):
    def planned(config, rows=None):
        write_project(tmp_path / "base", EXPECTING, **USUAL)
        write_project(tmp_path / "head", rows or EXPECTING, **USUAL | config)
        return plan(tmp_path)

    return planned


def first_row(**fields):
    return [EXPECTING[0] | fields, *EXPECTING[1:]]


def checks(*structural):
    return {"evaluators": {"structural": structural}}


@pytest.mark.parametrize(
    ("config", "rows", "said"),
    [
        ({}, EXPECTING[2:], "2 examples (question-00, question-01) deleted, of 10"),
        ({}, first_row(expected="no"), "expected edited in 1 example (question-00)"),
        ({}, first_row(tags=[]), "1 example (question-00) taken out of the a slice"),
        ({"prompts": USUAL["prompts"][:1]}, None, "prompt 'again' removed"),
        (checks(LENGTH), None, r"the check 'matches \[HELP-\d+\]' removed"),
        (
            checks(REGEX | {"blocking": False}, LENGTH),
            None,
            r"the check 'matches \[HELP-\d+\]' no longer blocks",
        ),
        (
            checks(REGEX, LENGTH | {"min_chars": 1}),
            None,
            "the check 'has at least 5 characters': min_chars 5 → 1",
        ),
        (
            {"migration_policy": STRICT | {"min_equivalence_rate": 0.5}},
            None,
            "min_equivalence_rate loosened, 0.75 → 0.5",
        ),
        ({"migration_policy": LOOSE_LATENCY}, None, "the a slice's limits removed"),
    ],
)
def test_an_edit_that_could_let_worse_answers_pass_is_named(edit, config, rows, said):
    change, runs = edit(config, rows)
    assert ([note.text for note in change.suite_edits], runs) == ([said], [])


def test_a_stricter_suite_needs_no_caveat(edit):
    stricter = first_row(expected={"contains": "ships", "not_contains": "sorry"})
    config = checks(LENGTH, REGEX, {"type": "regex", "pattern": "."})
    config["migration_policy"] = STRICT | {"min_equivalence_rate": 0.9}
    assert edit(config, stricter + examples(1, "added"))[0].suite_edits == ()


def test_a_new_judge_of_the_rubrics_is_named(tmp_path):
    rows = [row | {"expected": {"rubric": "Is kind."}} for row in ROWS]
    for side, judge in (("base", "openai/strict"), ("head", "openai/mild")):
        write_project(tmp_path / side, rows, defaults=ONE_MODEL | {"judge_model": judge})
    said = "the judge of the rubrics changed, openai/strict → openai/mild"
    assert [note.text for note in plan(tmp_path)[0].suite_edits] == [said]


def test_a_suite_that_moves_to_another_prompt_is_compared_with_the_one_it_left(tmp_path):
    for side, used in (("base", "reply"), ("head", "again")):
        wired = {"main": {"path": "golden.jsonl", "prompts": [used]}}
        write_project(tmp_path / side, EXPECTING, **USUAL, suites=wired)
    (run,) = plan(tmp_path, suite=Suite("main"))[1]
    assert (run.purpose, {it.before.prompt.id for it in run.pairs}) == (Purpose.CHANGE, {"reply"})


def renamed(rows, name):
    return [row | {"inputs": {name: row["inputs"]["q"]}} for row in rows]


@pytest.mark.parametrize(
    ("config", "rows"),
    [
        ({}, EXPECTING[::-1]),
        ({}, [row | {"id": None} for row in EXPECTING]),
        ({}, first_row(inputs=EXPECTING[0]["inputs"] | {"unused": 1})),
        ({}, first_row(tags=["a", "b"], expected="other")),
        ({"prompts": [prompt("cite again {q}", "b"), prompt("cite {q}", "a")]}, None),
        (
            {"prompts": [prompt("cite {x}"), prompt("cite again {x}", "again")]},
            renamed(EXPECTING, "x"),
        ),
        ({"defaults": ONE_MODEL | {"target_model": None}}, None),
    ],
)
def test_an_edit_that_sends_the_same_asks_nothing(edit, config, rows):
    change, runs = edit(config, rows)
    assert (change.sends_the_same, runs) == (True, [])


@pytest.mark.parametrize(
    ("config", "rows", "asked"),
    [
        ({}, first_row(inputs={"q": "edited"}), {Purpose.CHANGE: 2}),
        ({}, first_row(history=[{"role": "user", "content": "Hi"}]), {Purpose.CHANGE: 2}),
        ({}, first_row(tools=[TOOL]), {Purpose.CHANGE: 2}),
        ({}, first_row(generation_config={"temperature": 1}), {Purpose.CHANGE: 2}),
        ({"defaults": ONE_MODEL | {"max_tokens": 9}}, None, {Purpose.CHANGE: 20}),
        ({"defaults": {"source_model": "openai/other"}}, None, {Purpose.CHANGE: 20}),
        ({}, EXPECTING + examples(30, "added"), {Purpose.ADDED: 60}),
        ({}, EXPECTING[:5], {}),
        ({}, EXPECTING[:4], {Purpose.NO_BASE: 8}),
        ({}, EXPECTING[:5] + examples(5, "other"), {Purpose.ADDED: 10}),
        ({}, EXPECTING[:4] + examples(6, "other"), {Purpose.NO_BASE: 20}),
        ({"prompts": USUAL["prompts"][:1]}, None, {}),
        ({"prompts": [*USUAL["prompts"], prompt("{q}", "new")]}, None, {Purpose.NO_BASE: 10}),
    ],
)
def test_any_other_edit_is_not_said_to_send_the_same(edit, config, rows, asked):
    change, runs = edit(config, rows)
    assert not change.sends_the_same
    assert {run.purpose: len(run.pairs) for run in runs} == asked


def test_an_edit_to_the_suite_leads_the_comment_and_passes_only_with_a_caveat(job, pull):
    pull.edit(EXPECTING, {}, {}, EXPECTING[2:])
    outcome, calls = pull.run()
    assert (ends(outcome), calls) == ((0, "conditional_pass"), [])
    assert unfolded_lines(job.comment)[4] == "2 examples (question-00, question-01) deleted, of 10"
    assert "changes nothing that the suite sends" not in job.comment
    assert "no answer could be compared" not in job.comment


def test_a_public_repository_is_shown_no_prompt_text(job, pull):
    changed = [row | {"expected": {"not_contains": "private"}} for row in EXPECTING]
    pull.edit(EXPECTING, {}, {"prompts": [prompt("private {q}")]}, changed)
    outcome, _ = pull.run(repo_private="false")
    assert ends(outcome) == (1, "fail")
    assert "private" not in job.comment + outcome.summary + outcome.log + str(outcome.outputs)
