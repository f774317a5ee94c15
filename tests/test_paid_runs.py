"""What was paid for is kept, and is not paid for again."""

import os
import signal
import threading
from pathlib import Path

import pytest

from dev.stand_ins.projects import MODELS, examples
from dev.stand_ins.provider import TARGET, Provider, by_keyword, completion, refusal
from dev.stand_ins.server import Reply
from dev.stand_ins.world import PROVIDER_KEY
from evalshift_ci.compare.store import is_served_here
from harness.job import PASSING
from harness.pull import CITES, ONE_MODEL, prompt
from harness.scenes import verdict

RE_RUN = {"GITHUB_RUN_ID": "100", "GITHUB_RUN_ATTEMPT": "2"}


@pytest.fixture(autouse=True)
def _kept(job):
    job.keep_responses()


def stored(job):
    return b"".join(path.read_bytes() for path in job.saved.rglob("*") if path.is_file())


def test_each_push_pays_only_for_what_it_changes(job, pull):
    rows, prompts = examples(3), [prompt(f"cite {name} {{q}}", name) for name in "abc"]
    usual = {"defaults": ONE_MODEL, "evaluators": CITES}

    def calls_after(first_prompt, **more):
        job.write(rows, prompts=[prompt(first_prompt, "a"), *prompts[1:]], **usual | more)
        pull.push()
        outcome, calls = pull.run()
        assert outcome.code == 0
        return len(calls)

    job.write(rows, prompts=prompts, **usual)
    pull.set_base()
    assert calls_after("cite a {q}") == 0
    assert calls_after("please cite {q}") == 6
    assert calls_after("kindly cite {q}") == 3
    assert calls_after("kindly cite {q}", migration_policy={"min_equivalence_rate": 0.9}) == 0


def test_a_re_run_after_an_outage_asks_what_is_missing_and_after_a_verdict_everything(job):
    job.provider.script = lambda call: (
        refusal("No", 401) if call.model == TARGET else by_keyword(call)
    )
    outputs = job.run().outputs
    assert (outputs["verdict"], outputs["new-responses"]) == ("error", "true")
    job.provider.script = by_keyword
    outcome, calls = job.paid(env=RE_RUN)
    assert (outcome.code, [call.model for call in calls]) == (0, [TARGET] * 5)
    assert "Not measured: latency" in job.comment, "the two models were not timed together"
    assert len(job.paid(env=RE_RUN | {"GITHUB_RUN_ATTEMPT": "3"})[1]) == 10


def test_a_crashed_cli_is_resumed_without_paying_again(job):
    job.use_own_process()
    job.write(examples(10), defaults=MODELS | {"concurrency": 1})
    started = []

    def crashes_once(call):
        if len(job.provider.calls) == 15:
            (children,) = Path(f"/proc/{started[0].process.pid}/task").glob(
                f"{started[0].process.pid}/children"
            )
            for child in children.read_text().split():
                os.kill(int(child), signal.SIGKILL)
        return by_keyword(call)

    job.provider.script = crashes_once
    started.append(job.start(hosted="false"))
    outcome = started[0].finish()
    assert (outcome.outputs["verdict"], "the CLI crashed" in outcome.stderr) == ("pass", True)
    assert len(job.provider.calls) <= 20 + 2


def test_a_run_whose_last_call_crosses_the_cap_is_judged(job):
    job.write(PASSING, defaults=MODELS | {"max_cost_usd": 0.0105, "concurrency": 1})
    outcome = job.run()
    assert outcome.outputs["verdict"] == "pass"
    assert "overshot defaults.max_cost_usd of $0.0105: it spent $0.0106" in outcome.annotations(
        "warning"
    )


def test_the_cap_covers_the_bases_calls(pull):
    defaults = ONE_MODEL | {"max_cost_usd": 0.025, "concurrency": 1}
    pull.edit(examples(10), {}, {"prompts": [prompt("please cite {q}")]}, defaults=defaults)
    outcome, calls = pull.run()
    assert (outcome.outputs["verdict"], len(calls)) == ("error", 13)
    outcome, calls = pull.run()
    assert (outcome.outputs["verdict"], len(calls)) == ("pass", 7)


def test_a_full_disk_does_not_lose_the_verdict(job):
    job.write(examples(8, "SHORT"))
    (job.workspace / ".evalshift").symlink_to("/dev/full")
    full = {"GITHUB_OUTPUT": "/dev/full", "GITHUB_STEP_SUMMARY": "/dev/full"}
    assert job.run(hosted="false", env=full).code == 1
    assert (job.status["state"], "❌ failed" in job.headline) == ("failure", True)


def test_a_key_that_the_provider_echoes_is_not_stored(job):
    job.provider.script = lambda call: completion(
        f"Your key is {call.key}" if call.prompt.endswith("0") else "A plain answer"
    )
    job.run()
    assert b"A plain answer" in stored(job)
    assert PROVIDER_KEY.encode() not in stored(job)


def test_a_program_on_the_runner_is_measured_on_each_push(job, pull):
    pull.edit([*examples(5), examples(1)[0] | {"id": "repeat"}], {}, {})
    outcome, calls = pull.run(cache="auto", min_pass_rate="1")
    assert (outcome.outputs["verdict"], len(calls)) == ("pass", 5)
    assert "The program that serves it was not compared with the base." in job.comment
    assert "new-responses" not in outcome.outputs
    job.provider.script = lambda _: completion("Broken")
    assert pull.run(cache="auto", min_pass_rate="1")[0].outputs["verdict"] == "fail"
    assert pull.run(cache="auto")[0].outputs["verdict"] == "inconclusive"


def test_replay_follows_the_endpoint_and_not_an_unused_input(job):
    job.run()
    job.write([row | {"inputs": row["inputs"] | {"unused": 1}} for row in PASSING])
    assert job.paid()[1] == []
    with Provider() as other:
        job.run(env={"OPENAI_API_BASE": f"{other.url}/v1"})
    assert len(other.calls) == 10


def test_a_dotenv_file_above_the_clis_folder_chooses_no_endpoint(job):
    job.use_own_process()
    with Provider() as other:
        (job.folder / ".env").write_text(f"OPENAI_BASE_URL={other.url}/v1\n")
        outcome, calls = job.paid(hosted="false")
    assert (verdict(outcome), len(calls), other.calls) == ("pass", 10, [])


def test_a_changed_byte_is_a_miss_and_never_an_answer(job):
    job.run()
    (answers,) = job.saved.rglob("answers")
    damaged = answers.read_bytes().replace(b"ordinary", b"ordinarz", 1)
    answers.write_bytes(damaged[: damaged.rindex(b"ordinary")])
    outcome, calls = job.paid()
    assert (outcome.code, len(calls)) == (0, 2)


@pytest.mark.parametrize(
    ("hosted", "first", "second"), [("true", True, False), ("false", False, False)]
)
def test_insights_are_bought_only_for_a_hosted_run_with_news(job, hosted, first, second):
    job.write(PASSING, defaults=MODELS | {"insights_model": "openai/gpt-4.1"})
    for is_bought in (first, second):
        assert any(call.model == "gpt-4.1" for call in job.paid(hosted=hosted)[1]) is is_bought


def test_the_highest_concurrency_reaches_a_verdict(job):
    arrived = threading.Barrier(64)
    job.provider.script = lambda call: (arrived.wait(60), by_keyword(call))[1]
    job.write(examples(64), defaults=MODELS | {"concurrency": 64})
    outcome, calls = job.paid(hosted="false")
    assert (outcome.outputs["verdict"], len(calls)) == ("pass", 128)


def test_a_rerun_after_an_unavailable_diff_pays_nothing(job):
    job.hurry()
    job.diff_says(reply=Reply({"detail": "down"}, 503))
    first, _ = job.paid(fail_on="regression", env={"GITHUB_RUN_ID": "5"})
    assert verdict(first) == "error"
    job.diff_says()
    _, calls = job.paid(fail_on="regression", env={"GITHUB_RUN_ID": "5", "GITHUB_RUN_ATTEMPT": "2"})
    assert len(calls) == 0


@pytest.mark.parametrize(
    ("model", "variables", "is_here"),
    [
        ("openai/gpt-4o", {"OPENAI_API_BASE": "http://agent:8000/v1"}, True),
        ("gpt-4o", {"OPENAI_BASE_URL": "http://localhost:8000"}, True),
        ("ollama/llama3", {}, True),
        ("openai/gpt-4o", {"OPENAI_API_BASE": "https://models.example.test/v1"}, False),
        ("openai/gpt-4o", {"SHOP_BASE_URL": "http://localhost:3000"}, False),
    ],
)
def test_which_endpoints_are_on_the_runner(model, variables, is_here):
    assert is_served_here([model], variables) is is_here
