"""The CLI's process, and what it makes: requests, insights and report.html."""

import html
import json
import os
import re
import signal
import threading
from pathlib import Path

import pytest

from dev.stand_ins.native_provider import NativeProvider
from dev.stand_ins.projects import MODELS, examples
from dev.stand_ins.provider import by_keyword, completion
from harness.job import PASSING, wait_until
from harness.pull import prompt

WRITER = "gpt-4.1-mini"


def page_text(outcome):
    body = Path(outcome.outputs["report_path"]).read_text(encoding="utf-8").partition("<body")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def test_geminis_edit_to_a_tool_schema_does_not_reach_the_other_model(pull):
    pull.use_case("edited-schema")
    with NativeProvider() as provider:
        outcome, _ = pull.run(env=provider.variables())
    assert outcome.outputs["verdict"] != "error"
    schemas = {
        (call.model, json.dumps(call.body["tools"][0]["function"]["parameters"]))
        for call in provider.calls
        if call.model.startswith("gpt")
    }
    row = json.loads((pull.job.workspace / "golden.jsonl").read_text().splitlines()[0])
    whole = json.dumps(row["tools"][0]["input_schema"])
    assert schemas == {("gpt-4o", whole), ("gpt-4o-mini", whole)}
    assert len(provider.calls) == 24


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it finds the process in /proc")
@pytest.mark.parametrize(("crashes", "verdict"), [(1, "pass"), (2, "error")])
def test_after_a_crash_only_the_call_in_flight_is_made_again(job, crashes, verdict):
    job.write(PASSING, defaults=MODELS | {"concurrency": 1})
    held, release = [], threading.Event()

    def hold_the_fifth(call):
        if len(job.provider.calls) >= 5 and len(held) < crashes:
            held.append(call)
            release.wait()
        return by_keyword(call)

    job.provider.script = hold_the_fifth
    started = job.start(hosted="false")
    try:
        for number in range(crashes):
            wait_until(lambda number=number: len(held) > number)
            lists = Path(f"/proc/{started.process.pid}/task").glob("*/children")
            (child,) = (child for listed in lists for child in listed.read_text().split())
            os.kill(int(child), signal.SIGKILL)
        outcome = started.finish()
    finally:
        release.set()
    calls = job.provider.calls
    assert (outcome.outputs["verdict"], calls[4]) == (verdict, calls[5])
    assert outcome.log.count("the CLI crashed; asking again for what is missing") == 1
    if verdict == "pass":
        assert (len(calls), len(set(calls))) == (11, 10)
    else:
        assert "the CLI crashed" in outcome.annotations("error")


def test_insights_are_bought_once_for_new_answers_and_are_billed_and_pushed(job):
    insight = dict.fromkeys(
        ("verdict_summary", "advisory_summary", "economics_summary", "recommendation"),
        "The target holds up.",
    )
    reply = json.dumps(insight | {"findings": []})
    job.provider.script = lambda call: (
        completion(reply) if call.model == WRITER else by_keyword(call)
    )
    job.write(PASSING, defaults=MODELS | {"insights_model": f"openai/{WRITER}"})
    job.keep_responses()
    outcome, calls = job.paid()
    assert [call.model for call in calls[10:]] == [WRITER]
    assert job.bundle["insights"]["recommendation"] == "The target holds up."
    assert "The target holds up." in page_text(outcome)
    assert "11 live calls" in outcome.summary
    assert job.paid()[1] == []


def test_the_page_of_a_change_check_shows_what_the_gate_counted_and_no_statistics(job, pull):
    def script(call):
        is_new = call.prompt.startswith("new")
        if "cut" in call.prompt and is_new:
            return completion("It", finish_reason="length")
        return completion("a" * (120 + is_new) if "long" in call.prompt else "It ships today.")

    rows = examples(2, "cut", "refunds") + examples(3, "long") + examples(3)
    length = {"structural": [{"type": "length", "max_chars": 100}]}
    pull.edit(rows, {}, {"prompts": [prompt("new {q}")]}, evaluators=length)
    job.provider.script = script
    outcome, _ = pull.run()
    page = page_text(outcome)
    assert "failed: worse than the base" in page
    assert "2 of 8 examples broke" in page
    assert "2 of 8 examples regressed" in page
    assert "the answer was cut off at the token cap" in page
    assert re.findall("statistic|significan|No comparisons|migration", page) == []
