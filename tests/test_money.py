"""Rate limits, hung calls and the cost cap, through each provider's own client."""

import itertools
import re
import time

import pytest

from dev.stand_ins.projects import examples
from dev.stand_ins.provider import completion
from dev.stand_ins.server import Reply
from harness.scenes import REWORD

GOOD = "It ships today. [HELP-12]"
OPENAI, ANTHROPIC, GEMINI = (
    "openai/gpt-4o",
    "anthropic/claude-sonnet-4-5",
    "gemini/gemini-2.5-flash",
)
OVER_QUOTA = "You exceeded your current quota, please check your plan and billing details."


def openai_error(code, message, **headers):
    return Reply({"error": {"message": message, "type": code, "code": code}}, 429, headers)


def anthropic_error(status, kind, message, **headers):
    return Reply({"type": "error", "error": {"type": kind, "message": message}}, status, headers)


def gemini_error(message, period="", wait=""):
    quota = {"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}]}
    details = [quota] * bool(period) + [{"retryDelay": wait}] * bool(wait)
    error = {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details}
    return Reply({"error": error}, 429)


def rate_limit(model, seconds=""):
    told = {"retry-after": seconds} if seconds else {}
    if model == OPENAI:
        return openai_error("rate_limit_exceeded", "Rate limit reached for requests", **told)
    if model == ANTHROPIC:
        return anthropic_error(429, "rate_limit_error", "This would exceed your rate limit", **told)
    if seconds:
        return gemini_error(OVER_QUOTA, "Minute", f"{seconds}s")
    return gemini_error("Resource has been exhausted (e.g. check quota).")


def reworded(pull, model, count=2, concurrency=1, **options):
    defaults = {"source_model": model, "concurrency": concurrency}
    pull.edit(examples(count), {}, REWORD, defaults=defaults)
    outcome, calls = pull.run(env=pull.job.provider.as_other_providers(), **options)
    return outcome.outputs["verdict"], outcome.results[0]["reason"], len(calls)


def refusing(numbers, reply):
    counter = itertools.count()
    return lambda call: reply if next(counter) in numbers else completion(GOOD)


@pytest.mark.parametrize("model", [OPENAI, ANTHROPIC, GEMINI])
def test_a_rate_limit_with_no_stated_wait_is_outlasted(job, pull, model):
    job.limits["evalshift_ci.compare.pacing.LEAST_WAIT"] = 0.01
    job.provider.script = refusing(range(1, 7), rate_limit(model))
    verdict, reason, calls = reworded(pull, model)
    assert (verdict, "0 of 2 examples got worse" in reason, calls) == ("pass", True, 4 + 6)


@pytest.mark.parametrize("model", [OPENAI, ANTHROPIC, GEMINI])
def test_the_wait_that_a_provider_states_is_read(job, pull, model):
    """It is longer than stall-minutes, so the job can show that it was read without waiting."""
    job.provider.script = refusing([0], rate_limit(model, "3600"))
    reason = "could not evaluate: the provider's rate limit lasts over 10 minutes (stall-minutes)"
    assert reworded(pull, model) == ("error", reason, 1)


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        (OPENAI, openai_error("insufficient_quota", OVER_QUOTA)),
        (
            ANTHROPIC,
            anthropic_error(400, "invalid_request_error", "Your credit balance is too low"),
        ),
        (GEMINI, gemini_error(OVER_QUOTA, "Day", "1s")),
    ],
    ids=["openai", "anthropic", "gemini"],
)
def test_a_spent_quota_stops_at_the_first_example(job, pull, model, reply):
    job.provider.script = lambda _: reply
    reason = f"could not evaluate: the provider's quota for {model} is used up"
    assert reworded(pull, model, count=20) == ("error", reason, 2)


def test_forty_examples_pass_under_a_limit_of_thirty_calls(job, pull):
    job.provider.script = refusing(range(30, 40), rate_limit(ANTHROPIC, "0.1"))
    pull.use_case("rate-limit")
    outcome, calls = pull.run(env=job.provider.as_other_providers())
    assert (outcome.outputs["verdict"], len(calls)) == ("pass", 80 + 10)
    assert outcome.log.count("has reached a rate limit, so its calls wait") == 1


def test_a_wait_is_no_part_of_the_latency(job, pull):
    job.keep_responses()
    arrivals, script = [], refusing([0], rate_limit(ANTHROPIC, "0.5"))
    job.provider.script = lambda call: arrivals.append(time.monotonic()) or script(call)
    reworded(pull, ANTHROPIC, count=1)
    (answers,) = job.saved.rglob("answers")
    latency = int(re.search(r'"latency_ms": (\d+)', answers.read_text())[1]) / 1000
    # The refusal, the wait and the call that was timed all came before the next call.
    assert latency <= arrivals[2] - arrivals[0] - 0.5


def test_one_hung_call_is_sent_again_and_fails_nothing(job, pull):
    job.limits["evalshift_ci.compare.pacing.LEAST_HUNG_SECONDS"] = 0.2
    job.limits["evalshift_ci.compare.pacing.HUNG_FACTOR"] = 1
    job.provider.script = refusing([2], Reply(manner="hang"))
    verdict, reason, _ = reworded(pull, OPENAI)
    assert (verdict, "0 of 2 examples got worse" in reason) == ("pass", True)


@pytest.mark.parametrize(
    ("case", "tokens", "calls", "said"),
    [
        (
            "no-cap",
            (100_000, 16_000),
            122,
            "$50.0200 of live spend, over defaults.max_cost_usd of $50",
        ),
        (
            "cap-overshoot",
            (400, 1400),
            7,
            "$0.1050 of live spend, over defaults.max_cost_usd of $0.1",
        ),
    ],
)
def test_a_run_stops_within_one_call_of_its_cap(job, pull, case, tokens, calls, said):
    job.provider.script = lambda _: completion(GOOD, tokens=tokens)
    pull.use_case(case)
    outcome, made = pull.run()
    assert outcome.results[0]["reason"] == f"could not evaluate: stopped at {said}"
    assert (outcome.code, len(made)) == (1, calls)


def test_an_answer_that_holds_a_common_password_is_paid_for_once(job, pull):
    job.keep_responses()
    job.provider.script = lambda _: completion("Reset your password. [HELP-12]")
    pull.use_case("common-password", rows=3)
    runs = [pull.run(env={"POSTGRES_PASSWORD": "password"}) for _ in range(2)]
    assert [(it.outputs["verdict"], len(calls)) for it, calls in runs] == [
        ("pass", 6),
        ("pass", 0),
    ]
