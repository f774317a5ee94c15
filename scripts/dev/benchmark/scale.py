"""Time and memory of a replayed change check as the suite grows."""

from contextlib import chdir
from itertools import cycle
from pathlib import Path
from statistics import median

from dev.benchmark.jobs import ONE_MODEL, PIN, Lab, Pull, expect_calls, seconds
from dev.benchmark.overhead import AFTER, BEFORE, a_few_flips, prompt_edit
from evalshift_ci.cli.asking import Asker, Request
from evalshift_ci.cli.process import Cli
from evalshift_ci.cli.responses import Store
from evalshift_ci.compare.pairing import request_bodies
from evalshift_ci.job.config import read_config
from evalshift_ci.job.event import read_context
from evalshift_ci.job.inputs import read_inputs
from evalshift_ci.job.project import read_project, read_workspace
from evalshift_ci.render.markdown import table
from evalshift_ci.results import Suite

SIZES = (400, 4000, 20_000)
METHOD = (
    "The change check above, on the real helper and CLI, with every answer replayed. The first "
    f"{SIZES[0]} examples' answers come from a live job, and the others are copies of them. The "
    "largest suite is run once."
)


def copy_answers(lab: Lab, pull: Pull) -> None:
    """Stores an answer to each request, where asking for them all would take minutes."""
    environment = pull.check_out(lab.runner(keep_responses=True), {})
    with chdir(pull.workspace):
        store = Store(read_context(environment, read_inputs(environment)), PIN, replays=True)
        config = read_config("evalshift.yaml", lab.cli)
        project = read_project(config, Suite(path="golden.jsonl"), read_workspace, Path())
    asker = Asker(Cli(lab.cli, {}), store, config, lab.new_folder(), stall_minutes=1)
    bodies = request_bodies(project).values()
    for wording in (BEFORE, AFTER):
        requests = [
            Request(str(ONE_MODEL["source_model"]), b.replace(AFTER, wording)) for b in bodies
        ]
        live = requests[: SIZES[0]]
        if not all(map(asker._replay, live)):
            raise SystemExit("The live job's answers are not where the next job would look.")
        for request, original in zip(requests, cycle(live)):
            if not asker._replay(request):
                asker._keep(request, asker.answers[original])


def section(lab: Lab) -> str:
    runner, rows = lab.runner(), []
    with a_few_flips(lab):
        prompt_edit(lab, SIZES[0]).run(runner)
    for size in SIZES:
        pull = prompt_edit(lab, size)
        copy_answers(lab, pull)
        jobs = [pull.run(runner) for _ in range(1 if size == SIZES[-1] else lab.rounds)]
        expect_calls("A replayed job", sum(job.calls for job in jobs), 0)
        times = seconds(job.seconds for job in jobs), seconds(job.cpu_seconds for job in jobs)
        peaks = median(job.megabytes for job in jobs), median(job.cli_megabytes for job in jobs)
        rows.append((f"{size:,}", *times, *(f"{peak:.0f} MB" for peak in peaks)))
    header = "Examples", "The job", "Helper's CPU time", "Helper's peak memory", "CLI's peak memory"
    return f"{METHOD}\n\n{table(header, rows)}"
