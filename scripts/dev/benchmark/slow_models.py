"""Calls not made and no idle waiting, with models that are slow, uneven or rate limited."""

import math
import time
from collections.abc import Callable, Iterator
from statistics import median

from dev.benchmark import suites
from dev.benchmark.jobs import CONCURRENCY, ONE_MODEL, Lab, expect_calls, seconds
from dev.stand_ins.provider import Call, refusal
from dev.stand_ins.server import Reply
from evalshift_ci.render.markdown import table

Row = tuple[str, str, str]

ALLOWED_CALLS, WINDOW_SECONDS = 30, 10
JUDGE = {"criterion_name": "tone", "criterion_prompt": "Kinder?", "judge_model": "openai/gpt-4.1"}
METHOD = (
    f"Each is a prompt edit with one model, at concurrency {CONCURRENCY}, on a suite made from the "
    "seed. The broken half is the second half of the file. A rate limit counts the calls of the "
    f"last {WINDOW_SECONDS} s, and is tried once; the first {ALLOWED_CALLS} calls, which need no "
    "wait, are left out of the rate."
)


def _google_refusal(wait: int) -> Reply:
    detail = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{wait}s"}
    error = {"code": 429, "message": "Too many requests", "status": "RESOURCE_EXHAUSTED"}
    return Reply({"error": error | {"details": [detail]}}, 429)


def _header_refusal(wait: int) -> Reply:
    error = {"type": "rate_limit_error", "message": "Too many requests"}
    return Reply({"type": "error", "error": error}, 429, {"retry-after": str(wait)})


LIMITED: dict[str, tuple[str, Callable[[int], Reply]]] = {
    "OpenAI": ("openai/gpt-4o", _header_refusal),
    "Anthropic": ("anthropic/claude-haiku-4-5", _header_refusal),
    "Gemini": ("gemini/gemini-2.5-flash", _google_refusal),
    "a provider that names no wait": ("openai/gpt-4o", lambda _: refusal("Slow down", 429)),
}


def take_time(lab: Lab, duration: Callable[[], float]) -> list[tuple[float, float]]:
    """Makes each call take that long. The list gets each call's start and duration."""
    spans = []

    def script(call: Call) -> Reply:
        spans.append(span := (time.monotonic(), duration()))
        time.sleep(span[1])
        return suites.answer(call)

    lab.world.provider.script = script
    return spans


def half_broken(lab: Lab) -> Row:
    calls = []
    for _ in range(lab.rounds):
        rows = suites.questions(lab, 200) + suites.marked(suites.questions(lab, 200), suites.BREAKS)
        take_time(lab, lambda: 0.2)
        calls.append(suites.prompt_edit(lab, rows).run(lab.runner(), is_red=True).calls)
    found = f"Red after {median(calls):.0f} calls, {max(calls)} at most"
    return "A pull request that breaks half of 400 examples", "Red within 160 calls", found


def one_of_six(lab: Lab) -> Row:
    times = []
    for _ in range(lab.rounds):
        rows = suites.questions(lab, 5) + suites.marked(suites.questions(lab, 1), suites.BREAKS)
        lab.chance.shuffle(rows)
        runner, spans = lab.runner(), take_time(lab, lambda: 2.0)
        times.append(suites.prompt_edit(lab, rows).run(runner, is_red=True).ended - spans[0][0])
    job, goal = "One broken example of six, with calls of 2 s", "Red within 12 s of the first call"
    return job, goal, f"Red in {seconds(times)}"


def rate_limited(lab: Lab, name: str) -> Row:
    (model, refuse), provider, admitted = LIMITED[name], lab.world.provider, list[float]()

    def script(call: Call) -> Reply:
        with provider.lock:
            now = time.monotonic()
            recent = [at for at in admitted if at > now - WINDOW_SECONDS]
            if len(recent) >= ALLOWED_CALLS:
                return refuse(math.ceil(recent[0] + WINDOW_SECONDS - now))
            admitted.append(now)
        time.sleep(0.2)
        return suites.answer(call)

    runner, provider.script = lab.runner(), script
    defaults = ONE_MODEL | {"source_model": model, "target_model": model}
    suites.prompt_edit(lab, suites.questions(lab, 60), defaults=defaults).run(runner)
    expect_calls(name, len(admitted), 120)
    # The first window's calls are spread as the last one's are, so its end is the start.
    rate = (120 - ALLOWED_CALLS) / (admitted[-1] - admitted[ALLOWED_CALLS - 1])
    return (
        f"120 calls under a limit of {ALLOWED_CALLS} in {WINDOW_SECONDS} s, with {name}",
        "85% of the allowed rate, no call lost",
        f"{rate * WINDOW_SECONDS / ALLOWED_CALLS:.0%}, none lost",
    )


def _one_slow_in_twenty(lab: Lab, calls: int) -> Iterator[float]:
    return iter(lab.chance.sample([5.0, 0.5], calls, counts=[calls // 20, calls - calls // 20]))


def slow_outliers(lab: Lab) -> Row:
    ratios, from_first_call = [], []
    for _ in range(lab.rounds):
        pull = suites.prompt_edit(
            lab, suites.questions(lab, 100), evaluators={"llm_judge": [JUDGE]}
        )
        runner, spans = lab.runner(), take_time(lab, _one_slow_in_twenty(lab, 300).__next__)
        job = pull.run(runner)
        expect_calls("The job with a judge", job.calls, 300)
        least = sum(took for _, took in spans) / CONCURRENCY
        ratios.append(job.seconds / least)
        from_first_call.append((job.ended - spans[0][0]) / least)
    name = "100 examples and a judge; calls take 0.5 s, and one in twenty 5 s"
    found = f"{median(from_first_call):.2f}x from the first call, {median(ratios):.2f}x in all"
    return name, "Near the calls' time over ten", found


def section(lab: Lab) -> str:
    lab.runner()  # Its first job needs the usual model.
    limited = (rate_limited(lab, name) for name in LIMITED)
    rows = [half_broken(lab), one_of_six(lab), *limited, slow_outliers(lab)]
    return f"{METHOD}\n\n{table(('Job', 'Goal', 'Measured'), rows)}"
