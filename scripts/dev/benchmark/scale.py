"""Time and memory of a change check as the suite grows."""

from dev.benchmark import suites
from dev.benchmark.jobs import LARGE, ONE_MODEL, Lab, expect_calls, seconds
from evalshift_ci.render.markdown import table

SIZES = (LARGE, 20_000)
FLIPS_EVERY = 100
METHOD = (
    "A prompt edit with one model, an expectation and a length check, run once live and once with "
    f"every answer replayed. One example in {FLIPS_EVERY} gets worse, and as many get better."
)


def section(lab: Lab) -> str:
    rows = []
    for size in SIZES:
        runner, examples = lab.runner(), suites.questions(lab, size)
        for start, word in enumerate((suites.BREAKS, suites.MENDS)):
            examples[start::FLIPS_EVERY] = suites.marked(examples[start::FLIPS_EVERY], word)
        evaluators = {"structural": [{"type": "length", "min_chars": 5}]}
        defaults = ONE_MODEL | {"max_cost_usd": 1000}
        pull = suites.prompt_edit(lab, examples, evaluators=evaluators, defaults=defaults)
        lab.world.provider.script = suites.answer
        live, replayed = pull.run(runner), pull.run(runner)
        expect_calls("A replayed job", replayed.calls, 0)
        for job in (live, replayed):
            times = seconds([job.seconds]), seconds([job.cpu_seconds])
            peaks = f"{job.megabytes:.0f} MB", f"{job.cli_megabytes:.0f} MB"
            rows.append((f"{size:,}", f"{job.calls:,}", *times, *peaks))
    header = "Examples", "Calls", "Time", "CPU time", "Helper's peak memory", "CLI's peak memory"
    return f"{METHOD}\n\n{table(header, rows)}"
