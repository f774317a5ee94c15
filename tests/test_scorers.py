"""Whole jobs on a suite that is scored by the team's own command."""

import json

import pytest

from dev.stand_ins.world import PROVIDER_KEY
from evalshift_ci.project.files import MAX_FILE_BYTES
from harness.applications import ALL_BROKE, ASK, BAD, GOOD, NONE_BROKE, App, judged, write_files
from harness.pull import ONE_MODEL, prompt

pytestmark = pytest.mark.git

ROWS = [{"id": f"q{n}", "inputs": {"q": f"größe {n}"}, "expected": {"rows": n}} for n in range(6)]
STRICT = {
    "check.sh": """given=$(cat); printf '%s\\n' "$given" >> "$NOTES/scored"; echo a log line
        case $given in
          *'"answer": "good"'* | *HELP*) echo '{"pass": true}';;
          *) echo '{"pass": false, "reason": "no such table"}';;
        esac"""
}
LENIENT = {"check.sh": """echo '{"pass": true}'"""}
SCORER = {"name": "valid-sql", "command": "bash check.sh"}


@pytest.fixture
def app(pull):
    return App(pull)


def scored_by(*scorers, **config):
    return {"rows": ROWS, "config": {"evaluators": {"scorers": list(scorers)}, **config}}


def on_a_model(text):
    return scored_by(SCORER, prompts=[prompt(text)], defaults=ONE_MODEL)


def test_a_scorer_gates_a_models_answers_and_its_reason_is_shown(app):
    app.base(STRICT, **on_a_model("cite {q}"))
    app.push(STRICT, **on_a_model("answer {q}"))
    assert judged(app.run(env={"OPENAI_API_KEY": PROVIDER_KEY})) == ALL_BROKE
    assert "valid-sql fails it: no such table" in app.shown
    given = [it for it in map(json.loads, app.noted("scored")) if it["id"] == "q1"]
    assert sorted(given, key=lambda it: it["answer"]) == [
        ROWS[1] | {"answer": answer} for answer in ("It ships today.", "It ships today. [HELP-12]")
    ]


def test_the_pull_requests_scorer_judges_both_sides_and_its_edit_is_named(app):
    app.base(GOOD | STRICT, **scored_by(SCORER))
    app.push(BAD | LENIENT, **scored_by(SCORER | {"command": "bash ./check.sh"}))
    code, verdict, reason = judged(app.run())
    assert (code, verdict, app.noted("scored")) == (0, "conditional_pass", [])
    assert reason.startswith(f"{NONE_BROKE[2]}; the suite was edited: the check 'passes valid-sql'")
    assert 'command "bash check.sh" → "bash ./check.sh"' in app.shown


def test_an_edit_to_a_file_that_it_names_is_an_edit_to_the_suite(app):
    app.base(GOOD | STRICT, **scored_by(SCORER))
    app.push(BAD | LENIENT, **scored_by(SCORER))
    edit = "the check 'passes valid-sql': a file that its command names is edited"
    reason = f"{NONE_BROKE[2]}; the suite was edited: {edit}"
    assert judged(app.run()) == (0, "conditional_pass", reason)


def test_a_program_that_the_job_installed_is_no_edit(app):
    scorer = SCORER | {"command": "node_modules/.bin/run check.sh"}
    app.edit(GOOD | LENIENT, BAD | LENIENT, **scored_by(scorer))
    write_files(app.job.workspace, {"node_modules/.bin/run": 'bash "$1"'})
    assert judged(app.run()) == NONE_BROKE


def test_it_takes_blocking_and_applies_to(app):
    prompts = [{"id": "agent", "command": ASK}, {"id": "other", "command": "echo good"}]
    advisory = SCORER | {"name": "advice", "blocking": False}
    config = scored_by(advisory, SCORER | {"applies_to": ["other"]}, prompts=prompts)
    app.edit(GOOD | STRICT, BAD | STRICT, **config)
    unchecked = "the gate could not decide: no blocking check scored what changed in prompt 'agent'"
    assert judged(app.run()) == (0, "inconclusive", unchecked)
    assert "passes advice (advisory), for agent 6 of 6 (100%) 0 of 6 (0%)" in app.shown
    assert "passes valid-sql, for agent" not in app.job.comment


def test_its_reason_may_quote_a_models_thinking(app):
    check = {"check.sh": STRICT["check.sh"].replace("no such table", "it has a </think> tag")}
    app.edit(GOOD | check, BAD | check, **scored_by(SCORER))
    assert judged(app.run()) == ALL_BROKE


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("exit 5", "the scorer exited with status 5"),
        (
            """echo '{"pass": "yes"}'""",
            'the scorer did not print {"pass": true} or {"pass": false}',
        ),
    ],
    ids=["crash", "unreadable"],
)
def test_a_scorer_that_gives_no_verdict_is_an_error_with_its_stderr(app, script, cause):
    check = {"check.sh": f"echo no database >&2; {script}"}
    app.edit(GOOD | check, BAD | check, **scored_by(SCORER))
    assert judged(app.run()) == (
        1,
        "error",
        "could not evaluate: 6 of 6 answers went unscored by the check 'passes valid-sql', over "
        f"the max-error-rate of 5%; commonest cause: {cause}",
    )
    assert "no database" in app.shown


def test_a_scorer_that_crashes_on_the_new_answers_alone_fails_them(app):
    check = {"check.sh": f"""grep -q good || exit 5; {LENIENT["check.sh"]}"""}
    app.edit(GOOD | check, BAD | check, **scored_by(SCORER))
    assert judged(app.run()) == ALL_BROKE
    assert "the scorer exited with status 5 on it" in app.shown


def test_a_scorer_that_cannot_read_the_bases_rows_leaves_the_floor_to_decide(app):
    check = {"check.sh": "given=$(cat); grep -q query <<< $given && bash strict.sh <<< $given"}
    files = check | {"strict.sh": STRICT["check.sh"]}
    renamed = [r | {"inputs": {"text": r["inputs"]["q"]}, "expected": {"query": 1}} for r in ROWS]
    app.base(files, **on_a_model("cite {q}"))
    app.push(files, **on_a_model("answer {text}") | {"rows": renamed})
    code, verdict, reason = judged(app.run(env={"OPENAI_API_KEY": PROVIDER_KEY}))
    assert (code, verdict, "has no base to compare with; only 0 of 6" in reason) == (
        1,
        "fail",
        True,
    )


def test_it_gets_the_reference_data_of_the_defaults_and_may_name_a_huge_file(app):
    scorer = SCORER | {"command": "bash check.sh shop.db"}
    config = scored_by(scorer, defaults={"expected": {"dialect": "sqlite"}})
    app.edit(GOOD | STRICT, BAD | STRICT, **config)
    with open(app.job.workspace / "shop.db", "wb") as database:
        database.truncate(MAX_FILE_BYTES + 1)
    assert judged(app.run()) == ALL_BROKE
    given = {it["id"]: it["expected"] for it in map(json.loads, app.noted("scored"))}
    assert given["q1"] == {"dialect": "sqlite", "rows": 1}


def test_a_scorer_alone_stops_a_job_on_an_event_that_runs_no_code(app):
    app.edit(STRICT, STRICT, **on_a_model("cite {q}"))
    env = {"GITHUB_EVENT_NAME": "issue_comment", "OPENAI_API_KEY": PROVIDER_KEY}
    code, verdict, reason = judged(app.run(env=env, min_pass_rate="1"))
    assert (code, verdict, app.noted("scored"), app.job.provider.calls) == (1, "error", [], [])
    assert reason.startswith("the config has a command, which is not run on issue_comment")
