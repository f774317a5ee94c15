"""What is replayed, and what never is. Under act where action.yml's carrying is the point."""

import subprocess
import time

import pytest

from dev.stand_ins import projects
from dev.stand_ins.act import workflow
from dev.stand_ins.projects import MODELS, examples
from dev.stand_ins.provider import SOURCE, TARGET, Provider, by_keyword, refusal
from evalshift_ci.compare.memo import Memo
from harness.job import FAILING, PASSING

PUSH = {"GITHUB_EVENT_NAME": "push", "GITHUB_REF": "refs/heads/main"}
JUDGED = {
    "structural": [{"type": "length", "min_chars": 5}],
    "llm_judge": [
        {"criterion_name": "tone", "criterion_prompt": "?", "judge_model": "openai/gpt-4.1"}
    ],
}


@pytest.fixture
def job(job):
    job.keep_responses()
    return job


def paid(job, **options):
    return len(job.paid(hosted="false", **options)[1])


def paid_under_act(act, event="pull_request", steps=None):
    act.world.provider.calls.clear()
    act.run(workflow(steps or [act.step()]), event)
    assert act.world.github.status()["state"] != "pending"
    return len(act.world.provider.calls)


def entries(act):
    return sorted(act.cache.glob("evalshift-responses-*"))


@pytest.mark.needs("act")
def test_a_second_push_pays_for_nothing_even_after_a_failure(act):
    projects.write_project(act.project, FAILING, evaluators=JUDGED)
    assert paid_under_act(act) > 16
    assert paid_under_act(act) == 0
    assert act.world.github.status()["state"] == "failure"
    comment = act.world.github.comments[0]["body"]
    assert "$0.00 spent on 0 live calls; 24 answers worth $" in comment
    (entry,) = entries(act)
    held = subprocess.check_output(["tar", "-tf", entry], text=True).split()
    assert sorted(name.rpartition("/")[2] for name in held[1:]) == ["answers", "last.json"]


@pytest.mark.needs("act")
def test_on_a_push_a_second_step_replays_the_first_and_nothing_is_saved(act):
    second = act.step(fail_on="regression") | {"id": "second"}
    assert paid_under_act(act, "push", [act.step(), second]) == 10
    assert entries(act) == []


def test_only_an_edited_example_is_paid_for_again(job):
    assert paid(job) == 10
    edited = [PASSING[0] | {"inputs": {"q": "reworded"}}, *PASSING[1:]]
    job.write(edited, migration_policy={"max_latency_increase": 9})
    assert paid(job) == 2


def test_a_re_run_and_a_push_measure_live(job):
    assert paid(job) == 10
    assert paid(job, env={"GITHUB_RUN_ATTEMPT": "2"}) == 10
    assert (paid(job, env=PUSH), paid(job, env=PUSH)) == (10, 10)


def test_a_second_step_with_another_mode_replays_the_first_even_on_a_re_run(job):
    same_job = {"GITHUB_RUN_ID": "100", "GITHUB_RUN_ATTEMPT": "2"}
    assert (paid(job, env=same_job), paid(job, env=same_job, fail_on="regression")) == (10, 0)


@pytest.mark.parametrize("off", ["input", "config"])
def test_caching_can_be_turned_off(job, off):
    assert paid(job) == 10
    job.write(PASSING, defaults=MODELS | {"cache": off != "config"})
    outcome, calls = job.paid(hosted="false", cache=str(off != "input"))
    assert (len(calls), "new-responses" in outcome.outputs) == (10, False)


def test_a_new_endpoint_starts_cold_though_the_home_folder_persists(job, tmp_path):
    (home := tmp_path / "home").mkdir()
    assert paid(job, env={"HOME": str(home)}) == 10
    with Provider() as other:
        paid(job, env={"HOME": str(home), "OPENAI_API_BASE": f"{other.url}/v1"})
        assert len(other.calls) == 10
    assert not (home / ".evalshift").exists()


def test_a_damaged_file_costs_calls_not_the_job(job):
    paid(job)
    (answers,) = job.saved.glob("*/answers")
    *whole, changed, cut, _note_on_models = answers.read_bytes().splitlines(keepends=True)
    answers.write_bytes(b"".join([*whole, changed.replace(b"ordinary", b"\xff"), cut[:-40]]))
    answers.with_name("last.json").write_bytes(b"\xff{")
    assert paid(job) == 2
    assert job.status["state"] == "success"


def down(word=""):
    """The target refuses the prompts that hold the word."""
    return lambda call: (
        refusal("No", 401) if call.model == TARGET and word in call.prompt else by_keyword(call)
    )


@pytest.mark.parametrize("attempt", ["1", "2"], ids=["push", "re-run"])
def test_after_one_model_was_down_only_what_is_missing_is_asked(job, attempt):
    job.write(examples(4) + examples(4, "down"))
    job.provider.script = down("down")
    paid(job)
    job.provider.script = by_keyword
    _, calls = job.paid(hosted="false", env={"GITHUB_RUN_ATTEMPT": attempt})
    assert [call.model for call in calls] == [TARGET] * 4
    assert job.status["state"] == "success"


def test_what_was_paid_before_the_cost_cap_is_kept(job):
    job.write(examples(10), defaults=MODELS | {"max_cost_usd": 0.012, "concurrency": 1})
    first = paid(job)
    assert job.status["state"] == "error"
    assert first + paid(job) == 20
    assert job.status["state"] == "success"


def test_a_latency_breach_of_models_timed_apart_is_timed_again_together(job):
    job.write(PASSING, migration_policy={"max_latency_increase": 5})
    job.provider.script = down()
    paid(job)
    # As if the source had answered on a quick day.
    memo = Memo(next(job.saved.glob("*/answers")))
    for key in [line.split()[1] for line in memo.path.read_text().splitlines()]:
        stored = memo.get(key)
        memo.put(key, stored | {"record": stored["record"] | {"latency_ms": 1}})
    job.provider.script = lambda call: time.sleep(0.1) or by_keyword(call)
    outcome, calls = job.paid(hosted="false")
    assert [sum(call.model == model for call in calls) for model in (SOURCE, TARGET)] == [5, 10]
    assert (outcome.code, outcome.outputs["verdict"]) == (0, "pass")
    assert "do not confirm its latency breach" in job.comment
