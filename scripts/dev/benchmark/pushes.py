"""The calls that four pushes to one pull request pay for."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from dev.benchmark.jobs import ONE_MODEL, TWO_MODELS, Lab, Pull, prompt, timed
from dev.plain_cli import plain_cli
from dev.stand_ins import projects
from dev.stand_ins.world import machine_environment
from evalshift_ci.render.markdown import table

EXAMPLES = 100
PROJECTS = {
    "One model": (ONE_MODEL, "false"),
    "Two models": (TWO_MODELS, "false"),
    "One model, hosted": (ONE_MODEL, "true"),
}
# Each with the wording of the first prompt, and whether the config's limits are edited.
PUSHES = {
    "Changes only a README": ("Answer: ", False),
    "Edits one prompt": ("Answer briefly: ", False),
    "Edits it again": ("Answer briefly and kindly: ", False),
    "Edits a comment and a limit in the config": ("Answer briefly and kindly: ", True),
}
METHOD = (
    f"Three prompts and {EXAMPLES} examples, with `cache: true`. These are four pushes to one pull "
    "request, in order. The first starts with the CLI installed and no stored answer; each later "
    "one has the answers that the pushes above it in its column stored. The recipe keeps nothing "
    "between jobs. Each cell has the calls with `paths: auto`, and in brackets with no `paths`."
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
    environment = machine_environment() | lab.world.endpoints() | {"HOME": str(lab.new_folder())}
    command = plain_cli(lab.cli, [(folder := unedited(lab, models), ["all", "--yes"])])
    lab.world.provider.calls.clear()
    timed(command, folder, environment)
    return len(lab.world.provider.calls)


def four_pushes(lab: Lab, models: Mapping[str, object], **inputs: str) -> Iterator[int]:
    pull = Pull(lab.world, unedited(lab, models))
    (pull.files / "README.md").write_text("# A support agent\n", encoding="utf-8")
    for number, edits in enumerate(PUSHES.values()):
        write_push(pull.files, models, *edits)
        pull.push()
        yield pull.run(lab.runner(keep_responses=number > 0), is_red=False, **inputs).calls


def section(lab: Lab) -> str:
    columns = [list(PUSHES), [str(recipe_calls(lab, TWO_MODELS))] * len(PUSHES)]
    for models, hosted in PROJECTS.values():
        auto, every = (list(four_pushes(lab, models, hosted=hosted, paths=p)) for p in ("auto", ""))
        columns.append([f"{a} ({b})" for a, b in zip(auto, every, strict=True)])
    return f"{METHOD}\n\n{table(('Push', 'Recipe', *PROJECTS), zip(*columns, strict=True))}"
