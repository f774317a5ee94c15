"""Small pull requests that an earlier rule judged wrongly. On the real CLI."""

import json
import re

import pytest

from dev.stand_ins.noisy import luck
from dev.stand_ins.provider import completion
from dev.stand_ins.server import Reply
from harness.scenes import calls_tool, counting, expect, number

GOOD, BAD = "Your order ships today. [HELP-12]", "Your order ships today."
EACH_TIME = "and broke again each time"


def has_break(call):
    return "BREAK" in json.dumps(call.body["messages"])


def run(pull, case, script, rows=None, **options):
    """A judge prefers the citation, and only answers that agree on it are similar."""

    def embed(request):
        vector = [1.0, 0.0] if "[HELP" in request.json["input"][0] else [0.0, 1.0]
        return Reply({"object": "list", "data": [{"embedding": vector, "index": 0}], "usage": {}})

    def answer(call):
        if '"winner"' not in call.prompt:
            return script(call)
        winner = "A" if call.prompt.index("[HELP") < call.prompt.index("Output B") else "B"
        return completion(json.dumps({"winner": winner}))

    pull.job.provider.override("embeddings", embed)
    pull.job.provider.script = answer
    pull.use_case(case, rows)
    return pull.run(**options)[0]


def spoils(count):
    return lambda call: completion(BAD if has_break(call) and number(call) < count else GOOD)


@pytest.mark.parametrize(
    ("case", "spoiled", "reason"),
    [
        ("two-of-three", 2, f"100% → 33.3%; 2 of 3 examples broke, {EACH_TIME}; at most 5% may"),
        ("four-of-twenty", 4, f"100% → 80%; 4 of 20 examples broke, {EACH_TIME}; at most 5% may"),
        ("one-changed-example", 1, f"100% → 0%; 1 of 1 example broke, {EACH_TIME}; at most 5%"),
        ("diluted", 6, f"100% → 94%; 6 of 100 examples broke, {EACH_TIME}; at most 2% may"),
        ("whole-tag", 9, "100% → 0%; 9 of 9 examples tagged 'refunds' broke"),
    ],
    ids=lambda value: value if " " not in str(value) else "",
)
def test_a_lasting_break(pull, case, spoiled, reason):
    outcome = run(pull, case, spoils(spoiled))
    expect(outcome, "fail", f"worse than the base: pass rate {reason}", "worse: e0")


def test_flaky(pull):
    def script(call, before):
        is_spoiled = has_break(call) and luck(f"seed {call.prompt} {before}") < 0.3
        return completion(BAD if is_spoiled else GOOD)

    outcome = run(pull, "flaky", counting(script))
    expect(outcome, "fail", "asking again showed that this is not chance; at most 5% may")


def test_cut_off(job, pull):
    def script(call):
        is_cut = 8 in call.body.values() and number(call) < 5
        return completion("Your order", finish_reason="length") if is_cut else completion(GOOD)

    outcome = run(pull, "cut-off", script, max_error_rate="0")
    expect(outcome, "fail", f"5 of 100 examples broke, {EACH_TIME}; none may")
    assert "cut off at the token cap" in job.comment


def test_length_hides_drift(pull):
    def script(call):
        return completion(BAD if has_break(call) else GOOD.rjust(105, "."))

    outcome = run(pull, "length-hides-drift", script, rows=10)
    expect(outcome, "fail", "10 of 10 examples got an answer unlike the base's", "at most 25% may")


def test_net_gain(job, pull):
    def script(call):
        is_bad = number(call) < 6 if has_break(call) else number(call) >= 40
        return completion(BAD if is_bad else GOOD)

    outcome = run(pull, "net-gain", script)
    expect(outcome, "pass", "pass rate 40% → 94%; 60 of 100 examples got better, 6 worse")
    assert "**Worse:** `e0`, `e1`, `e2`, `e3`, `e4`, `e5`" in job.comment
    assert len(job.provider.calls) == 200


def test_both_too_long(pull):
    outcome = run(
        pull, "both-too-long", lambda call: completion("x" * (120 + ("Hello" in call.prompt)))
    )
    expect(outcome, "inconclusive", "no answer on either side passes the check 'has at most 100")
    assert outcome.results[0]["comparisons"][0]["worse"] == 0


def test_judged_fix(pull):
    expect(
        run(pull, "judged-fix", spoils(20), rows=10),
        "pass",
        "10 of 10 examples got better, 0 worse",
    )


def test_duplicate_rows(pull):
    def script(call, before):
        return completion(
            "No." if call.prompt.endswith("kindly: same question") and not before else GOOD
        )

    expect(run(pull, "duplicate-rows", counting(script)), "pass", "1 of 21 examples got worse")


@pytest.mark.parametrize(
    ("tool", "why"),
    [("PRIVATE_TOOL", "expected lookup"), ("lookup", "gave a tool other arguments")],
    ids=["name", "argument"],
)
def test_invented_tool(job, pull, tool, why):
    def script(call):
        reply = calls_tool(tool if has_break(call) else "lookup")
        if has_break(call):
            function = reply.body["choices"][0]["message"]["tool_calls"][0]["function"]
            function["arguments"] = '{"PRIVATE_KEY": "PRIVATE_VALUE"}'
        return reply

    outcome = run(pull, "invented-tool", script, repo_private="false")
    expect(outcome, "fail", "worse than the base", "6 of 6 examples")
    assert why in job.comment
    shown = [outcome.log, outcome.summary, job.comment, str(outcome.outputs), str(job.status)]
    assert re.findall("PRIVATE.*", "\n".join(shown)) == []
