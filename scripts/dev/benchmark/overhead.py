"""Where a job's time goes, and how much of a change check is its own work."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from dev.benchmark import jobs
from dev.benchmark.jobs import LARGE, SMALL, Lab, Measured, Pull, expect_calls, prompt
from dev.stand_ins import projects
from dev.stand_ins.provider import Call, by_keyword, completion
from dev.stand_ins.server import Reply
from evalshift_ci.render.markdown import table

START, CALLS, HELPER = "Starting the helper and the CLI", "The calls", "The helper, in between"
BEFORE, AFTER = "Answer: ", "Answer briefly: "
TAGS = ("refunds", "orders", "account", "other")
FLIPS_EVERY = 100
METHOD = (
    "Each CLI command is timed inside the job. The start lasts until the CLI has loaded the "
    "project, and the calls are the `run` commands that ask the models; any job pays for both. "
    "Own work is all the rest: planning, scoring, statistics, the report and GitHub. The change "
    f"check has one model and two slices, and one example in {FLIPS_EVERY} flips each way."
)


@contextmanager
def a_few_flips(lab: Lab) -> Iterator[None]:
    """With no pair apart, the CLI would skip its statistics and the comment its examples."""

    def script(call: Call) -> Reply:
        is_short = int(call.prompt.split()[-1]) % FLIPS_EVERY == call.prompt.startswith(AFTER)
        return completion("no") if is_short else by_keyword(call)

    lab.world.provider.script = script
    try:
        yield
    finally:
        lab.world.provider.script = by_keyword


def prompt_edit(lab: Lab, examples: int) -> Pull:
    """One model on a pull request that rewords the prompt: two calls an example."""
    rows = projects.examples(examples)
    for number, row in enumerate(rows):
        row["inputs"]["q"] = f"{'a question of ordinary length ' * 5}{number}"
        row["tags"] = [TAGS[number // 2 % len(TAGS)]]
    policy = {**projects.LOOSE_LATENCY, "slices": {tag: {} for tag in TAGS[:2]}}
    files, config = lab.new_folder(), {"defaults": jobs.ONE_MODEL, "migration_policy": policy}
    projects.write_project(files, rows, prompts=[prompt(BEFORE)], **config)
    pull = Pull(lab.world, files)
    projects.write_config(files, prompts=[prompt(AFTER)], **config)
    pull.push()
    return pull


def phases(job: Measured) -> dict[str, float]:
    (_, _, loaded), *later = job.spans
    spent = defaultdict(float, {START: loaded - job.began})
    for name, began, ended in later:
        probe = "Loading the base's config" if name == "run" else f"`{name}`"
        spent[CALLS if name == "calls" else probe] += ended - began
    return {**spent, HELPER: job.seconds - sum(spent.values())}


def own_share(spent: dict[str, float]) -> float:
    return 1 - (spent[START] + spent[CALLS]) / sum(spent.values())


def section(lab: Lab) -> str:
    migration, change = lab.migration(SMALL), prompt_edit(lab, LARGE)
    columns: tuple[list[dict[str, float]], ...] = [], []
    for _ in range(lab.rounds):
        columns[0].append(phases(migration.run(lab.runner())))
        with a_few_flips(lab):
            job = change.run(lab.runner())
        expect_calls("The change check", job.calls, 2 * LARGE)
        columns[1].append(phases(job))
    names = dict.fromkeys(name for column in reversed(columns) for name in column[0])
    rows = [
        (name, *(jobs.seconds(spent.get(name, 0) for spent in column) for column in columns))
        for name in names
    ]
    rows.append(("The job", *(jobs.seconds(sum(s.values()) for s in c) for c in columns)))
    rows.append(("Own work, as a share", *(f"{median(map(own_share, c)):.0%}" for c in columns)))
    header = "Part", f"Migration, {SMALL} examples", f"Change check, {LARGE:,} examples"
    return f"{METHOD}\n\n{table(header, rows)}"
