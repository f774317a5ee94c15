"""The calls that four pushes to one pull request pay for."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from dev.benchmark.jobs import ONE_MODEL, TWO_MODELS, Lab, Measured, Pull, prompt, seconds, timed
from dev.stand_ins import projects
from dev.stand_ins.world import machine_environment
from evalshift_ci.cli.process import HOST
from evalshift_ci.render.markdown import table

EXAMPLES = 100
PROJECTS = {
    "One model, `hosted: false`": (ONE_MODEL, "false"),
    "Two models, `hosted: false`": (TWO_MODELS, "false"),
    "One model, hosted": (ONE_MODEL, "true"),
}
# Each with the wording of the first prompt, and whether the config's limits are edited.
PUSHES = {
    "Changes only a README": ("Answer: ", False),
    "Edits one prompt": ("Answer briefly: ", False),
    "Edits it again": ("Answer briefly and kindly: ", False),
    "Edits a comment and a limit in the config": ("Answer briefly and kindly: ", True),
}
FILTERS = {"`paths: auto`": "auto", "No `paths`": ""}
METHOD = (
    f"Three prompts and {EXAMPLES} examples, with `cache: true`. These are four pushes to one pull "
    "request, in order. The first starts with the CLI installed and no stored answer; each later "
    "one has the answers that the pushes above it in its column stored. The recipe keeps nothing "
    "between jobs, so its calls are counted once."
)


def write_push(
    folder: Path, models: Mapping[str, object], wording: str, edits_limits: bool = False
) -> None:
    prompts = [prompt(wording), prompt("Summarise: ", "summary"), prompt("Classify: ", "label")]
    limit = {"max_overall_regression_rate": 0.1 if edits_limits else 0.2}
    projects.write_project(
        folder,
        projects.examples(EXAMPLES),
        prompts=prompts,
        defaults=models,
        migration_policy=projects.LOOSE_LATENCY | limit,
    )
    if edits_limits:
        with (folder / "evalshift.yaml").open("a", encoding="utf-8") as config:
            config.write("\n# The limit was too loose.\n")


def unedited(lab: Lab, models: Mapping[str, object]) -> Path:
    folder = lab.new_folder()
    write_push(folder, models, *next(iter(PUSHES.values())))
    return folder


def recipe_calls(lab: Lab, models: Mapping[str, object]) -> int:
    command = [sys.executable, "-I", "-S", str(HOST), str(lab.cli), "all", "--yes"]
    environment = machine_environment() | lab.world.endpoints() | {"HOME": str(lab.new_folder())}
    lab.world.provider.calls.clear()
    timed([*command, "--suite", "golden.jsonl"], unedited(lab, models), environment)
    return len(lab.world.provider.calls)


def readme_pull(lab: Lab, models: Mapping[str, object]) -> Pull:
    pull = Pull(lab.world, unedited(lab, models))
    (pull.files / "README.md").write_text("# A support agent\n", encoding="utf-8")
    pull.push()
    return pull


def four_pushes(lab: Lab, models: Mapping[str, object], **inputs: str) -> Iterator[Measured]:
    pull = readme_pull(lab, models)
    for number, edits in enumerate(PUSHES.values()):
        write_push(pull.files, models, *edits)
        pull.push()
        yield pull.run(lab.runner(keep_responses=number > 0), **inputs)


def use_of_cli(job: Measured) -> str:
    if job.spans:
        return "imported and run"
    return "started, then stopped before any command" if job.started_cli else "never imported"


def section(lab: Lab) -> str:
    parts, readme_rows = [METHOD], []
    by_target: dict[object, int] = {}
    for name, (models, hosted) in PROJECTS.items():
        if (target := models["target_model"]) not in by_target:
            by_target[target] = recipe_calls(lab, models)
        columns = []
        for label, paths in FILTERS.items():
            jobs = list(four_pushes(lab, models, hosted=hosted, paths=paths))
            columns.append([str(job.calls) for job in jobs])
            readme = jobs[:1]
            # The time of a job that makes calls is the business of other sections.
            for _ in range(0 if jobs[0].calls else lab.rounds - 1):
                pull = readme_pull(lab, models)
                readme.append(pull.run(lab.runner(), hosted=hosted, paths=paths))
            took = seconds(job.seconds for job in readme)
            readme_rows.append((name, label, columns[-1][0], took, use_of_cli(jobs[0])))
        rows = zip(PUSHES, [str(by_target[target])] * len(PUSHES), *columns, strict=True)
        parts += [name, table(("Push", "pip recipe", *FILTERS), rows)]
    header = "Project", "Filter", "Calls", "The helper's time", "The CLI"
    return "\n\n".join([*parts, "The push that changes only a README", table(header, readme_rows)])
