"""Whole jobs on a project whose answers come from a command."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from dev import ROOT
from dev.stand_ins import github, hosted
from dev.stand_ins.projects import MODELS
from dev.stand_ins.repository import git
from dev.stand_ins.world import PROVIDER_KEY, machine_environment
from harness.applications import (
    ALL_BROKE,
    ASK,
    BAD,
    GOOD,
    NONE_BROKE,
    NOTED,
    REFACTORED,
    ROWS,
    App,
    has_ended,
    judged,
    snapshot,
    write_files,
    wrong_on,
)
from harness.environments import PIN
from harness.job import wait_until
from harness.pull import ONE_MODEL, prompt

pytestmark = pytest.mark.git

CITING = [row | {"expected": {"contains": "HELP"}} for row in ROWS]
WITH_KEY = {"OPENAI_API_KEY": PROVIDER_KEY}
PUSH = {"GITHUB_EVENT_NAME": "push", "GITHUB_REF": "refs/heads/main"}
NO_BASE = "prompt 'agent' has no base to compare with"


@pytest.fixture
def app(pull):
    return App(pull)


def test_one_broken_example_is_red_and_the_report_names_it_and_the_changed_files(app):
    app.edit(GOOD, wrong_on("q2") | {"docs/new.md": "new"})
    assert judged(app.run()) == (
        1,
        "fail",
        "worse than the base: pass rate 100% → 83.3%; 1 of 6 examples broke, and broke again each "
        "time; at most 5% may; worse: q2",
    )
    assert f"Changed since {app.pull.base[:7]}: app.sh, docs/new.md." in app.shown
    assert "not measured for 26 runs of the application" in app.job.comment
    assert (app.asked, app.job.provider.calls) == ((13, 13), [])


def test_it_gets_each_example_on_stdin_alone_in_the_configs_folder(app):
    inputs = {"q": "größe 🎒 $(touch run) `x` '\"\n", "n": [1, None]}
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    rows = [{"id": "odd", "inputs": inputs, "history": history, "expected": "größe", "tags": ["a"]}]
    files = {"evals/app.sh": "echo größe"}
    app.edit(files, files | {"README": ""}, rows=rows, folder="evals")
    outcome = app.run(config="evals/evalshift.yaml", env={"LC_ALL": "C"})
    assert "pass rate 100% → 100%" in judged(outcome)[2]
    given = {"id": "odd", "inputs": inputs, "history": history}
    assert [(folder.name, got) for folder, got in app.runs] == [("evals", given)] * 2
    assert "Every answer is identical to the base's." in app.shown


def test_the_base_runs_its_own_command_in_a_copy_and_the_workspace_is_left_as_found(app):
    workspace, python = app.job.workspace, f'"{sys.executable}" -S -c "import answer"'
    app.base({"old.sh": "echo good"}, command=NOTED + "./old.sh", base_setup="touch built")
    app.push({"answer.py": "print('good')", "gone": ""}, command=NOTED + python)
    write_files(workspace, {"answer.py": "from new import *", "new.py": "print('bad')"})
    git(workspace, "add", "new.py")
    (workspace / "gone").unlink()
    before = snapshot(workspace)
    assert judged(app.run()) == ALL_BROKE
    assert snapshot(workspace) == before
    (copy,) = {folder for folder, _ in app.runs} - {workspace.resolve()}
    assert not copy.is_relative_to(workspace.resolve())
    assert not copy.exists()


def test_as_many_run_at_once_as_concurrency_allows_and_no_more(app):
    """Each run waits until three have started, and notes how many are running."""
    counts = """touch "$NOTES"/{started,running}-$$
        until [ $(ls "$NOTES" | grep -c started-) -ge 3 ]; do sleep 0.02; done
        ls "$NOTES" | grep -c running- >> "$NOTES/counts"; sleep 0.05
        rm "$NOTES/running-$$"; echo good"""
    app.edit(GOOD, REFACTORED, command=counts, config={"defaults": {"concurrency": 3}})
    assert judged(app.run()) == NONE_BROKE
    assert max(map(int, app.noted("counts"))) <= 3


@pytest.mark.needs("node", "curl")
def test_each_side_asks_its_own_node_service(app):
    server = """
        require("fs").appendFileSync(`${process.env.NOTES}/services`, `${process.pid}\\n`);
        const server = require("http").createServer((_, reply) => reply.end(require("./answer")));
        setTimeout(() => server.listen(process.env.PORT, "localhost"), 300);"""
    before, after = ({"server.js": server, "answer.json": f'"{it}"'} for it in ("good", "bad"))
    ask = 'curl -sSf --noproxy localhost -d @- "localhost:$PORT"'
    app.edit(before, after, command=ask, serve="node server.js")
    assert judged(app.run()) == ALL_BROKE
    assert "good bad" in app.shown
    assert list(map(has_ended, app.noted("services"))) == [True, True]


def test_a_base_that_is_still_a_prompt_is_asked_through_its_model(app):
    app.base({}, rows=CITING, config={"prompts": [prompt("cite {q}", "agent")], "defaults": MODELS})
    app.push(BAD, rows=CITING)
    assert judged(app.run(env=WITH_KEY)) == ALL_BROKE
    assert ([call.model for call in app.job.provider.calls], app.asked) == (["gpt-4o"] * 6, (0, 6))


def test_a_project_with_no_command_runs_none_of_the_bases_code(app):
    app.base(GOOD, rows=CITING, base_setup=ASK, serve=ASK)
    config = {"prompts": [prompt("cite {q}", "agent")], "defaults": ONE_MODEL}
    app.push(GOOD, rows=CITING, config=config)
    code, verdict, reason = judged(app.run(env=WITH_KEY))
    assert (code, verdict, reason.startswith(NO_BASE)) == (0, "conditional_pass", True)
    assert "prompt 'agent' is a command, which is not run" in app.shown
    assert app.runs == []


def test_a_push_holds_it_to_the_floor(app):
    app.edit(GOOD, wrong_on("q2"))
    assert judged(app.run(env=PUSH, min_pass_rate="0.9")) == (
        1,
        "fail",
        "under the min-pass-rate of 90%: only 5 of 6 answers of the application pass the check "
        "'is what the example expects'",
    )
    assert app.asked == (0, 6)
    assert not (app.job.workspace / ".evalshift").exists()


def test_a_hosted_job_pushes_and_migrates_only_the_prompts_and_says_so(app):
    prompts = [{"id": "agent", "command": ASK}, prompt("cite {q}")]
    config = {"project": "acme/agent", "prompts": prompts, "defaults": MODELS}
    app.edit({"app.sh": "echo HELP"}, BAD, rows=CITING, config=config)
    code, verdict, reason = judged(app.run(env=WITH_KEY, hosted="true"))
    assert (code, verdict) == (1, "fail")
    assert "6 of 6 examples broke" in reason
    assert "a command is no part of the migration check or the pushed run" in app.shown
    assert {example["prompt_id"] for example in app.job.bundle["examples"]} == {"reply"}
    assert (len(app.job.provider.calls), app.asked) == (12, (6, 6))


def test_the_base_is_replayed_for_its_commit_and_the_pull_request_for_its_tree(app):
    def asked():
        assert judged(app.run(cache="auto")) == NONE_BROKE
        return app.asked, len(app.noted("setups"))

    entry = {"base_setup": 'echo >> "$NOTES/setups"'}
    app.job.keep_responses()
    app.edit(GOOD, REFACTORED, **entry)
    assert asked() == ((6, 6), 1)
    app.push(REFACTORED, **entry)
    assert asked() == ((0, 0), 1)
    app.push(REFACTORED | {"README": "new"}, **entry)
    assert asked() == ((0, 6), 1)
    app.base(GOOD | {"README": "new"}, **entry)
    app.pull.check_out()
    assert asked() == ((6, 0), 2)


def test_equal_trees_are_not_compared(app):
    app.edit(GOOD, GOOD)
    reason = "nothing to judge: this pull request changes nothing that the suite sends"
    assert (judged(app.run()), app.runs) == ((0, "skipped", reason), [])
    assert "give the config a command" not in app.shown


@pytest.mark.parametrize("shows", [True, False], ids=["shown", "withheld"])
def test_a_crash_on_every_ask_is_worse_and_its_stderr_is_only_text(app, shows):
    crash = 'echo "::add-mask::x"; printf "::warning::Boom\\n##[error]$DB_SECRET" >&2; exit 3'
    app.edit(GOOD, {"app.sh": crash})
    outcome = app.run(env={"DB_SECRET": "s3cret-value"}, show_examples=str(shows))
    assert judged(outcome) == ALL_BROKE
    assert "the command exited with status 3" in app.shown
    assert ("Boom ##[error]<redacted>" in app.shown) is shows
    everything = outcome.log + outcome.summary + app.job.comment + str(outcome.outputs)
    assert ("Boom" in everything, "s3cret" in everything) == (shows, False)
    assert not any(it in outcome.log for it in ("\n::warning::", "\n::add-mask::x", "##["))


def test_thinking_that_it_now_leaks_is_part_of_its_answer(app):
    app.edit(GOOD, {"app.sh": "echo '<think>Hm.</think>good'"})
    assert judged(app.run()) == ALL_BROKE


def test_a_command_that_now_hangs_is_worse(app):
    app.base(GOOD)
    app.push({"app.sh": "sleep 600"}, timeout=0.2)
    assert judged(app.run()) == ALL_BROKE
    assert "the command took longer than its timeout of 0.2 s" in app.shown


@pytest.mark.parametrize(
    ("before", "after", "entry", "code", "verdict", "said"),
    [
        (
            GOOD,
            REFACTORED,
            {"base_setup": "echo no lockfile; exit 4"},
            0,
            "conditional_pass",
            "in the base, base_setup exited with status 4 (6 answers): no lockfile",
        ),
        (
            {"app.sh": "echo no module >&2"},
            BAD,
            {},
            1,
            "fail",
            "in the base, the command printed nothing (6 answers): no module",
        ),
    ],
    ids=["not-set-up", "silent"],
)
def test_with_a_base_that_cannot_answer_it_must_stand_by_itself(
    app, before, after, entry, code, verdict, said
):
    app.edit(before, after, **entry)
    *ended, reason = judged(app.run())
    assert (*ended, reason.startswith(NO_BASE)) == (code, verdict, True)
    assert said in app.shown


def test_a_base_that_passes_nothing_is_no_base_and_is_not_replayed(app):
    """The base's copy lacks the index, which git does not track."""
    app.job.keep_responses()
    app.edit({"app.sh": "cat index || echo unknown"}, BAD)
    code, verdict, reason = judged(app.run())
    assert (code, verdict, reason.startswith(NO_BASE)) == (1, "fail", True)
    assert "in the base, the application passes no check (6 answers)" in app.shown
    app.run()
    assert app.asked == (6, 0)


def test_an_answer_that_is_lost_counts_against_the_floor(app):
    app.edit(GOOD, wrong_on("q2", "exit 3"))
    code, verdict, reason = judged(app.run(min_pass_rate="0.9", max_drop="0.5"))
    assert (code, verdict) == (1, "fail")
    assert reason.startswith("under the min-pass-rate of 90%: only 5 of 6 answers")


@pytest.mark.parametrize("file", [".github/workflows/evals.yml", "requirements/prod.txt"])
def test_an_edit_that_both_sides_run_with_is_a_caveat(app, file):
    app.edit(GOOD, GOOD | {".github/workflows/another.yml": "new", file: "new"})
    env = {"GITHUB_WORKFLOW_REF": "acme/agent/.github/workflows/evals.yml@refs/pull/7/merge"}
    reason = f"{NONE_BROKE[2]}; both sides ran with what the new {file} sets up"
    assert judged(app.run(env=env)) == (0, "conditional_pass", reason)


def test_the_base_does_not_read_what_the_pull_request_has_cached(app):
    def caching(word):
        return {"app.sh": f'[ -f "$CACHE/a" ] || echo {word} > "$CACHE/a"; cat "$CACHE/a"'}

    app.edit(caching("good"), caching("bad"), config={"defaults": {"concurrency": 1}})
    (cache := app.job.workspace / "cache").mkdir()
    # With a floor, the pull request's side is asked first.
    app.run(env={"CACHE": str(cache)}, min_pass_rate="0.5")
    assert "is what the example expects 6 of 6 (100%) 0 of 6 (0%)" in app.shown


def test_a_harmless_edit_to_every_expectation_keeps_the_base_of_a_weak_suite(app):
    rows = [row | {"expected": "other"} for row in ROWS[:4]] + ROWS[4:]
    for commit, word in ((app.base, "sorry"), (app.push, "alas")):
        commit(GOOD, rows=rows, config={"defaults": {"expected": {"excludes": word}}})
    code, verdict, reason = judged(app.run())
    assert (code, verdict, "pass rate 33.3% → 33.3%" in reason) == (0, "conditional_pass", True)


def test_a_less_wrong_answer_is_said_to_make_up_for_nothing(app):
    rows = [row | {"expected": {"contains": ["go", "od"]}} for row in ROWS]
    after = """case $given in *'"q0"'*) echo bad;; *'"q1"'*) echo go;; *) echo good;; esac"""
    app.edit(wrong_on("q1"), {"app.sh": after}, rows=rows)
    assert judged(app.run())[2] == (
        "worse than the base: pass rate 83.3% → 66.7%; 1 of 6 examples broke, and broke again each "
        "time; 1 got better, but a new or still wrong one makes up for none; at most 5% may; "
        "worse: q0"
    )
    assert app.job.comment.count("Sign test") == 1


def test_a_service_that_starts_on_neither_side_is_an_error(app):
    app.edit(GOOD, REFACTORED, serve="echo no database; exit 2")
    code, verdict, reason = judged(app.run())
    assert (code, verdict, app.runs) == (1, "error", [])
    assert reason.endswith("commonest cause: the service exited with status 2")
    assert "no database" in app.shown


def test_it_gets_the_jobs_environment_without_the_tokens_inputs_and_runners_files(app):
    app.edit(GOOD, {"app.sh": 'env > "$NOTES/env"; echo good'}, rows=ROWS[:1])
    assert app.run(env=WITH_KEY | {"GITHUB_TOKEN": github.TOKEN}).code == 0
    lines = app.noted("env")
    assert {f"OPENAI_API_KEY={PROVIDER_KEY}", "GITHUB_EVENT_NAME=pull_request"} <= {*lines}
    withheld = github.TOKEN, hosted.TOKEN, "INPUT_", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"
    assert [line for line in lines if any(word in line for word in withheld)] == []


def test_on_pull_request_target_the_job_stops_before_any_code_runs(app):
    app.edit(GOOD, BAD, base_setup=ASK, serve=ASK)
    assert judged(app.run(env={"GITHUB_EVENT_NAME": "pull_request_target"})) == (
        1,
        "error",
        "the config has a command, which is not run on pull_request_target: there, a stranger's "
        "checkout can meet the repository's secrets",
    )
    assert app.runs == []


@pytest.fixture
def hanging(app):
    """Two services and two commands, each with a child, note their process ids and then wait."""
    waits = 'sleep 600 & printf "$$\\n$!\\n" >> "$NOTES/processes"; '
    serve = f'{waits} "{sys.executable}" -S -m http.server --bind 127.0.0.1 "$PORT"'
    app.edit(GOOD, BAD, rows=ROWS[:1], command=f"{waits} wait", serve=serve)
    yield app
    for leader in app.noted("processes")[::2]:  # These are left if the test fails.
        with suppress(OSError):
            os.killpg(int(leader), signal.SIGKILL)


def assert_nothing_is_left(app):
    assert list(map(has_ended, app.noted("processes"))) == [True] * 8
    assert list(app.job.folder.glob("*/evalshift-action/work-*")) == []


def test_a_cancel_ends_the_commands_the_services_and_their_children(hanging):
    started = hanging.start()
    wait_until(lambda: len(hanging.noted("processes")) == 8)
    started.send(signal.SIGTERM)
    assert judged(started.finish()) == (1, "error", "the job was cancelled")
    assert_nothing_is_left(hanging)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGHUP], ids=["ctrl-c", "closed"])
def test_so_does_the_terminal(hanging, sent):
    job, cache = hanging.job, hanging.job.folder / "cache" / "evalshift-action"
    cache.mkdir(parents=True)
    (cache / f"cli-{PIN}").symlink_to(job.cli_environment)
    git(job.workspace, "fetch", "--quiet", "--unshallow", "origin", "main")
    variables = machine_environment() | job.world.endpoints() | hanging.variables
    variables |= {"XDG_CACHE_HOME": str(cache.parent), "PYTHONPATH": str(ROOT / "scripts")}
    local = "import evalshift_action as action; raise SystemExit(action.local())"
    with subprocess.Popen(
        [sys.executable, "-c", local, "--base", hanging.pull.base],
        cwd=job.workspace,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=True,
    ) as command:
        wait_until(lambda: len(hanging.noted("processes")) == 8)
        os.killpg(command.pid, sent)
        printed = command.communicate(timeout=120)[0]
    assert (command.returncode, "cancelled" in printed, "Traceback" in printed) == (2, True, False)
    assert_nothing_is_left(hanging)


def test_without_git_the_job_says_that_the_base_cannot_be_copied(app):
    app.write(GOOD)
    app.job.branch_off()
    app.write(REFACTORED)
    code, verdict, reason = judged(app.job.run(hosted="false", env=app.variables))
    assert (code, verdict, reason.startswith(NO_BASE)) == (0, "conditional_pass", True)
    assert "its files could not be copied (6 answers): a command needs a checkout" in app.shown
