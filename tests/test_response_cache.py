"""What is replayed, and what never is. Under act, since action.yml does the carrying."""

import subprocess

import pytest

from dev.stand_ins import projects
from dev.stand_ins.act import workflow
from dev.stand_ins.projects import MODELS, examples
from dev.stand_ins.provider import SOURCE, TARGET, Provider, by_keyword, refusal
from harness.job import FAILING, PASSING

pytestmark = pytest.mark.needs("act")

JUDGED = {
    "structural": [{"type": "length", "min_chars": 5}],
    "llm_judge": [
        {"criterion_name": "tone", "criterion_prompt": "?", "judge_model": "openai/gpt-4.1"}
    ],
}


def paid_calls(act, event="pull_request", steps=None, **variables):
    act.world.provider.calls.clear()
    act.run(workflow(steps or [act.step()]), event, **variables)
    assert act.world.github.status()["state"] != "pending"
    return len(act.world.provider.calls)


def entries(act):
    return sorted(act.cache.glob("evalshift-responses-*"))


def test_a_second_push_pays_for_nothing_even_after_a_failure(act):
    projects.write_project(act.project, FAILING, evaluators=JUDGED)
    assert paid_calls(act) >= 16 + 2
    assert paid_calls(act) == 0
    assert act.world.github.status()["state"] == "failure"
    comment = act.world.github.comments[0]["body"]
    assert "$0.00 spent on 0 live calls; $0.0170 replayed in 16 cached calls" in comment
    assert subprocess.check_output(["tar", "-tf", entries(act)[0]]) == b"cache.db\n"

    edited = [FAILING[0] | {"inputs": {"q": "SHORT, reworded"}}, *FAILING[1:]]
    projects.write_suite(act.project / "golden.jsonl", edited)
    assert paid_calls(act) == 2


def test_a_re_run_and_a_push_measure_live(act):
    assert paid_calls(act, "push") == 16
    assert entries(act) == []
    assert paid_calls(act) == 16
    assert paid_calls(act, GITHUB_RUN_ATTEMPT="2") == 16
    assert paid_calls(act, "push") == 16


@pytest.mark.parametrize("event", ["pull_request", "push"])
def test_a_second_step_with_another_mode_replays_the_first(act, event):
    second = act.step(fail_on="regression") | {"id": "second"}
    assert paid_calls(act, event, steps=[act.step(), second]) == 16


@pytest.mark.parametrize("off", ["input", "config"])
def test_caching_can_be_turned_off(act, off):
    projects.write_project(act.project, PASSING, defaults=MODELS | {"cache": off != "config"})
    assert paid_calls(act, steps=[act.step(cache=str(off != "input"))]) == 16
    assert entries(act) == []


def test_a_new_endpoint_starts_cold_though_the_home_folder_persists(act, tmp_path):
    (home := tmp_path / "home").mkdir()
    assert paid_calls(act, HOME=str(home)) == 16
    with Provider() as other:
        paid_calls(act, HOME=str(home), OPENAI_API_BASE=f"{other.url}/v1")
        assert len(other.calls) == 16
    assert not (home / ".evalshift").exists()


def test_a_damaged_file_costs_calls_not_the_job(act, tmp_path):
    paid_calls(act)
    (entry,) = entries(act)
    subprocess.run(["tar", "-xf", entry], cwd=tmp_path, check=True)
    database = tmp_path / "cache.db"
    database.write_bytes(database.read_bytes()[:5000])
    subprocess.run(["tar", "-cf", entry, "cache.db"], cwd=tmp_path, check=True)
    assert paid_calls(act) == 16
    assert act.world.github.status()["state"] == "success"


def test_after_one_model_was_down_both_are_timed_together(act):
    provider = act.world.provider
    projects.write_project(act.project, examples(4) + examples(4, "down"))
    provider.script = lambda call: (
        refusal("No", 401) if call.model == TARGET and "down" in call.prompt else by_keyword(call)
    )
    paid_calls(act)
    provider.script = by_keyword
    paid_calls(act)
    assert sorted(call.model for call in provider.calls) == [SOURCE] * 4 + [TARGET] * 4


def test_what_was_paid_before_the_cost_cap_is_kept(act):
    defaults = MODELS | {"max_cost_usd": 0.05, "concurrency": 1}
    projects.write_project(act.project, examples(40), defaults=defaults)
    first = paid_calls(act)
    assert act.world.github.status()["state"] == "error"
    assert first + paid_calls(act) <= 80 + 1
    assert act.world.github.status()["state"] == "success"


def test_a_cap_stop_with_one_model_down_keeps_no_half_pairs(act):
    provider = act.world.provider
    defaults = MODELS | {"max_cost_usd": 0.02, "concurrency": 1}
    projects.write_project(act.project, examples(40), defaults=defaults)
    provider.script = lambda call: refusal("No", 401) if call.model == TARGET else by_keyword(call)
    paid_calls(act)
    provider.script = by_keyword
    paid_calls(act)
    assert "$0.00 replayed in 0 cached calls" in act.world.github.comments[0]["body"]
