"""Projects that use the action's own keys, through whole jobs."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from dev import ROOT
from dev.stand_ins import projects
from dev.stand_ins.provider import TARGET, completion
from dev.stand_ins.server import Reply
from harness.scenes import BREAK, ends, expect
from harness.scratch import replace_in

FILES = {
    "evalshift.yaml": """
project: acme/agent
prompts:
  - id: triage
    system: {path: prompts/rules.md}
    path: prompts/ticket.txt
    parameters: {temperature: 0.2, reasoning_effort: low}
  - {id: unused, content: "UNUSED-TEXT {other}"}
defaults:
  source_model: openai/gpt-4o-mini
  expected: {excludes: [as an AI]}
suites:
  tickets: {path: tickets.yaml, prompts: [triage]}
migration_policy: {max_latency_increase: 10}
""",
    "prompts/rules.md": "SYSTEM-TEXT\r\nBe exact.\r\n",
    "prompts/ticket.txt": "PROMPT-TEXT {{ message }}",
    "tickets.yaml": """
- inputs: {message: My tent leaks.}
  expected: warranty
- inputs: {message: Can I return worn boots?}
  description: Muddy ones
  expected:
    json: {category: returns}
    rubric: Does not promise a refund.
""",
}
PROMISE = "You will be repaid"


def is_judged(call):
    return "Rubric:" in call.prompt


def triage(call):
    """The model is right when it is told to be exact. The target model never is."""
    if is_judged(call):
        verdict = {"reason": "It pledges money.", "pass": PROMISE not in call.prompt}
        return completion(f'<think>{{"pass": true}}</think>{json.dumps(verdict)}')
    is_right = "exact" in call.body["messages"][0]["content"] and call.model == TARGET
    if "tent" in call.prompt:
        return completion("Warranty\n" if is_right else "shipping")
    return completion(json.dumps({"category": "returns", "say": "Sorry" if is_right else PROMISE}))


@pytest.fixture
def tickets(job, pull):
    shutil.rmtree(job.workspace)
    (job.workspace / "prompts").mkdir(parents=True)
    for name, text in FILES.items():
        (job.workspace / name).write_bytes(text.encode())
    job.provider.script = triage
    pull.set_base()
    return pull


def edit(pull, name, old, new):
    replace_in(pull.job.workspace / name, old, new)
    pull.push()


def contents(folder):
    own = (file for file in folder.rglob("*") if not {".git", ".evalshift"} & {*file.parts})
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in own if file.is_file()}


def test_an_edit_to_the_system_file_that_breaks_what_is_expected(job, tickets):
    edit(tickets, "prompts/rules.md", "exact", "quick")
    job.github.files = [{"filename": "prompts/rules.md"}]
    before = contents(job.workspace)
    outcome, calls = tickets.run(paths="auto")

    assert ends(outcome) == (1, "fail")
    assert {call.body["messages"][0]["content"] for call in calls if not is_judged(call)} == {
        "SYSTEM-TEXT\nBe exact.\n",
        "SYSTEM-TEXT\nBe quick.\n",
    }
    assert {call.prompt for call in calls if not is_judged(call)} == {
        "PROMPT-TEXT My tent leaks.",
        "PROMPT-TEXT Can I return worn boots?",
    }
    (comparison,) = outcome.results[0]["comparisons"]
    assert comparison["passes"]["expected"] == {"before": 2, "after": 0, "total": 2}
    report = Path(outcome.outputs["report_path"]).read_text(encoding="utf-8")
    for said in ("warranty", "shipping", "Does not promise a refund.", "It pledges money."):
        assert said in job.comment
        assert said in report
    assert "Muddy ones" in job.comment
    assert contents(job.workspace) == before


def test_a_public_repository_is_shown_no_text(job, tickets):
    edit(tickets, "prompts/rules.md", "exact", "quick")
    event = job.world.pull_request()
    event["repository"]["private"] = False
    event["pull_request"]["base"]["sha"] = tickets.base
    outcome, _ = tickets.run(event=event, repo_private="false")
    assert ends(outcome) == (1, "fail")
    shown = [job.comment, outcome.summary, outcome.log, job.status, outcome.outputs]
    private = r"-TEXT|quick|tent leaks|boots|Muddy|warranty|shipping|returns|refund|pledges|repaid"
    assert re.findall(private, str(shown)) == []


def test_the_pushed_run_has_the_check_and_no_prompt_and_keeps_its_dataset(job, tickets):
    replace_in(job.workspace / "evalshift.yaml", "defaults:", "defaults:\n  target_model: gpt-4o")
    tickets.push()
    outcome, _ = tickets.run(hosted="true", compare_base="false", recheck="false")
    (comparison,) = outcome.results[0]["comparisons"]
    assert (comparison["check"], comparison["worse"]) == ("migration", 2)
    assert comparison["passes"]["expected"] == {"before": 2, "after": 0, "total": 2}
    first = job.bundle
    assert [(row["passed"], row["score"]) for row in first["examples"]] == [
        (False, 0.5),
        (False, pytest.approx(2 / 3)),
    ]
    assert {it["evaluator_name"] for it in first["analysis"]["comparisons"]} == {"expected"}
    assert "-TEXT" not in json.dumps(first)

    edit(tickets, "prompts/ticket.txt", "PROMPT", "OTHER")
    tickets.run(hosted="true", compare_base="false", recheck="false")
    manifests = [bundle["manifest"] for bundle in job.hosted.bundles.values()]
    assert [it["dataset_hash"] for it in manifests] == 2 * [first["manifest"]["dataset_hash"]]


def test_the_floor_holds_what_is_expected(tickets):
    edit(tickets, "tickets.yaml", "warranty", "repairs")
    outcome, _ = tickets.run(min_pass_rate="0.9")
    assert ends(outcome) == (1, "fail")
    assert "under the min-pass-rate of 90%: only 1 of 2 answers" in outcome.annotations("error")


def rubric_project(pull, after="quick {q}", **defaults):
    rows = [row | {"expected": {"rubric": "Is kind."}} for row in projects.examples(4)]
    models = {"source_model": f"openai/{TARGET}", "judge_model": "openai/gpt-4o"}
    before, after = ({"prompts": [{"id": "p", "content": text}]} for text in ("exact {q}", after))
    pull.edit(rows, before, after, evaluators=None, defaults=models | defaults)


def test_equal_answers_are_judged_once_and_a_second_job_replays_the_verdicts(job, pull):
    job.provider.script = lambda call: completion('{"pass": true}' if is_judged(call) else "Same.")
    job.keep_responses()
    rubric_project(pull)
    outcome, calls = pull.run()
    assert ends(outcome) == (0, "pass")
    assert Counter(call.model for call in calls) == {TARGET: 8, "gpt-4o": 4}
    assert float(outcome.outputs["cost_usd"]) == pytest.approx(8 * 0.00012 + 4 * 0.002)
    outcome, calls = pull.run()
    assert (ends(outcome), calls) == ((0, "pass"), [])


def test_a_judges_slip_does_not_outlive_asking_again(job, pull):
    asked = Counter()

    def script(call):
        if not is_judged(call):
            return completion(f"Answer to {call.prompt}")
        asked[call.prompt] += 1
        is_slip = "quick question  0" in call.prompt and asked[call.prompt] == 1
        return completion(json.dumps({"pass": not is_slip}))

    job.provider.script = script
    rubric_project(pull)
    outcome, _ = pull.run()
    assert ends(outcome) == (0, "pass")
    assert {"question  0" in question for question, times in asked.items() if times > 1} == {True}


def test_a_judges_calls_count_towards_the_cap(job, pull):
    job.provider.script = lambda call: completion(
        '{"pass": true}' if is_judged(call) else call.prompt
    )
    rubric_project(pull, max_cost_usd=0.004)  # This pays for all the answers, four times over.
    outcome, calls = pull.run()
    assert ends(outcome) == (1, "error")
    assert "max_cost_usd" in outcome.annotations("error")
    assert sum(map(is_judged, calls)) == 2


def test_a_judge_that_gives_no_verdict_passes_nothing(job, pull):
    job.provider.script = lambda call: completion("It seems fine.")
    rubric_project(pull)
    outcome, _ = pull.run()
    assert ends(outcome) == (1, "error")
    assert "4 of 4 answers went unscored" in outcome.annotations("error")


def test_rewritten_expectations_that_the_base_misses_leave_the_floor_to_decide(job, pull):
    old, new = ([row | {"expected": it} for row in projects.examples(6)] for it in ("old", "new"))
    job.provider.script = lambda call: completion("old" if "cite" in call.prompt else "wrong")
    pull.edit(old, {}, BREAK, new, evaluators=None)
    expect(pull.run()[0], "fail", "has no base to compare with; only 0 of 6 answers")
    assert "the base passes no rewritten example (6 answers)" in job.comment


@pytest.mark.parametrize("old", [{"rubric": "Is kind."}, {"note": "a"}], ids=["rubric", "data"])
def test_a_base_row_that_cannot_be_checked_is_held_to_the_new_expectations(job, pull, old):
    rows = [row | {"expected": {"contains": "ships"}} for row in projects.examples(6)]
    edited = rows[0] | {"inputs": {"q": "edited"}, "expected": "neither side says this"}
    pull.edit([rows[0] | {"expected": old}, *rows[1:]], {}, {}, [edited, *rows[1:]])
    expect(pull.run()[0], "conditional_pass", "0 of 1 example got worse")


def test_missing_one_expectation_and_gaining_another_is_a_tie(job, pull):
    rows = [row | {"expected": {"contains": ["old", "new"]}} for row in projects.examples(6)]
    rows[0]["expected"] = {"contains": "question", "note": "for a judge"}
    job.provider.script = lambda call: completion(call.prompt)
    before, after = ({"prompts": [{"id": "p", "content": f"{w} {{q}}"}]} for w in ("old", "new"))
    pull.edit(rows, before, after, evaluators=None)
    outcome, _ = pull.run()
    (comparison,) = outcome.results[0]["comparisons"]
    assert (comparison["compared"], comparison["worse"], comparison["better"]) == (6, 0, 0)
    assert ends(outcome) == (0, "conditional_pass")
    assert "nothing checks 'note' under expected" in job.comment
    assert "rename it to equals or contains" in job.comment


ANSWERS = {
    "/v1/messages": {
        "content": [{"type": "text", "text": "An answer."}],
        "model": "claude-sonnet-4-5",
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 4, "output_tokens": 2},
    },
    ":generateContent": {
        "candidates": [{"content": {"parts": [{"text": "An answer."}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 4, "candidatesTokenCount": 2, "totalTokenCount": 6},
    },
}
PARAMETERS = {
    "temperature": 0.2,
    "reasoning_effort": "low",
    "max_completion_tokens": 2000,
    "top_k": 3,
    "metadata": {"user_id": "u"},
    "later": 1,
}
AS_WRITTEN = {name: PARAMETERS[name] for name in ("temperature", "top_k", "metadata", "later")}


@pytest.mark.parametrize(
    ("model", "translated"),
    [
        ("openai/gpt-4o-mini", {"reasoning_effort": "low", "max_completion_tokens": 2000}),
        ("openai/o4-mini", {"reasoning_effort": "low", "max_completion_tokens": 2000}),
        (
            "anthropic/claude-sonnet-4-5",
            {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2000},
        ),
        (
            "gemini/gemini-2.5-flash",
            {
                "thinkingConfig": {"thinkingBudget": 1024, "includeThoughts": True},
                "max_output_tokens": 2000,
            },
        ),
    ],
    ids=["gpt-4o-mini", "o4-mini", "anthropic", "gemini"],
)
def test_every_parameter_is_sent_and_a_rows_setting_wins(job, model, translated):
    for route, answer in ANSWERS.items():
        job.provider.override(route, Reply(answer))
    rows = projects.examples(2)
    rows[1]["generation_config"] = {"temperature": 1, "top_k": 9}
    prompt = {"id": "p", "content": "{q}", "system": "SYSTEM-TEXT", "parameters": PARAMETERS}
    job.write(rows, prompts=[prompt], defaults={"source_model": model, "concurrency": 1})
    variables = {}
    for provider in ("ANTHROPIC", "GEMINI"):
        variables |= {f"{provider}_API_BASE": job.provider.url, f"{provider}_API_KEY": "loopback"}
    assert ends(job.run(hosted="false", min_pass_rate="1", env=variables)) == (0, "pass")

    def settings(request):
        assert b"SYSTEM-TEXT" in request.content
        body = request.json.get("generationConfig", request.json)
        return {key: body[key] for key in body.keys() - {"model", "messages", "system"}}

    assert list(map(settings, job.provider.requests)) == [
        AS_WRITTEN | translated,
        AS_WRITTEN | translated | rows[1]["generation_config"],
    ]


def test_a_chat_is_sent_whole_and_the_rest_of_its_file_is_not_tested(job, pull):
    parts = [{"type": "text", "text": "cite {{q}}"}]
    chat = [
        {"role": "system", "content": "Rules"},
        {"role": "user", "content": parts},
        {"role": "assistant", "content": "Answer:"},
    ]
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    row = {"inputs": {"q": "a"}, "history": history, "expected": {"contains": "ships"}}
    job.write([row], prompts=[{"id": "p", "path": "chat.json"}], defaults={"source_model": TARGET})
    (job.workspace / "chat.json").write_text(json.dumps({"model": "old", "messages": chat}))
    pull.set_base()
    edit(pull, "chat.json", "old", "new")

    outcome, calls = pull.run()
    assert (ends(outcome), calls) == ((0, "skipped"), [])
    assert "not tested: only the messages of chat.json are sent, not model" in outcome.log
    _, (call,) = pull.run(min_pass_rate="1")
    asked = {"role": "user", "content": [{"type": "text", "text": "cite a"}]}
    assert call.body["messages"] == [chat[0], *history, asked, chat[2]]


def test_the_first_suite_is_red_without_its_second_line(job, pull):
    shutil.rmtree(job.workspace)
    shutil.copytree(ROOT / "examples" / "first-suite", job.workspace)
    suite = (job.workspace / "tickets.yaml").read_text(encoding="utf-8")
    labels = dict(re.findall(r'"(.+)"\}, expected: (\w+)', suite))

    def model(call):
        label = labels[call.prompt.split("Ticket: ")[1].strip()]
        return completion(label if "one word" in call.prompt else f"The {label} team.")

    job.provider.script = model
    pull.set_base()
    line = (job.workspace / "triage.txt").read_text(encoding="utf-8").splitlines(True)[1]
    edit(pull, "triage.txt", line, "")
    job.github.files = [{"filename": "triage.txt"}]
    outcome, _ = pull.run(paths="auto", cache="auto", token="")
    assert (ends(outcome), outcome.outputs["regression_count"]) == ((1, "fail"), "6")
