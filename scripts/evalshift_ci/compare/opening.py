"""Reads both sides of a suite, has the CLI check them, and stops on the pull request's mistakes."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalshift_ci import redaction, runner
from evalshift_ci.cli.process import Cli
from evalshift_ci.compare.base import Base, not_fetched
from evalshift_ci.compare.moves import read_base
from evalshift_ci.compare.pairing import Side
from evalshift_ci.compare.plan import Plan, plan_change
from evalshift_ci.compare.setup import Job
from evalshift_ci.errors import ActionError
from evalshift_ci.job.event import Context, check_may_run_commands
from evalshift_ci.job.git import GitError
from evalshift_ci.job.inputs import DIFF_MODES, no_secrets
from evalshift_ci.project import mistakes
from evalshift_ci.project.checks import OWN_FAMILIES, SEMANTIC, model_of, needs_its_model
from evalshift_ci.project.examples import Example
from evalshift_ci.project.files import Mistake, Reader
from evalshift_ci.project.project import Project, cli_config, read_project
from evalshift_ci.remote.transport import RequestError
from evalshift_ci.results import Change, Suite
from evalshift_ci.scores import Check, Note

_REQUIREMENTS = re.compile(
    r"(requirements.*\.txt|pyproject\.toml|\b(uv|poetry|pdm|Pipfile)\.lock)$"
)


@dataclass(frozen=True)
class Release:
    """What the installed CLI says of a project's models, by the names that the config uses."""

    ids: Mapping[str, str]
    lacking_keys: Mapping[str, Sequence[str]]
    sent_settings: Sequence[str]
    judge_template: str

    def side(self, project: Project, is_base: bool = False) -> Side:
        wrong = self.wrong_names()
        ids = {name: sent for name, sent in self.ids.items() if name not in wrong}
        source, target = (ids.get(name, name) for name in project.config.models)
        return Side(project, (source, target), self.sent_settings, is_base=is_base)

    def wrong_names(self) -> dict[str, Mistake]:
        """The CLI sends a few newer models' names to older models."""
        wrong = {}
        for name, sent in self.ids.items():
            provider, _, model = sent.partition("/")
            if "/" not in name and model and _words(name) != _words(model):
                works = re.sub(r"^claude-([\d.]+)-(\w+)$", r"claude-\2-\1", name)
                what = f"the CLI would ask {sent} in place of {name}"
                wrong[name] = Mistake(what, f"Write {provider}/{works}.")
        return wrong


def _words(name: str) -> list[str]:
    return sorted(re.findall(r"[a-z]+|\d+", name))


def describe(cli: Cli, project: Project, with_judges: bool) -> Release:
    names = [*project.config.models] if project.model_prompts else []
    names += map(model_of, project.checks) if with_judges else ()
    said = cli.call("describe", models=list(filter(None, names)))
    ids = {name: model["id"] for name, model in said["models"].items()}
    lacking = {name: model["lacks"] for name, model in said["models"].items() if model["lacks"]}
    return Release(ids, lacking, said["sent_settings"], said["judge_template"])


def open_head(job: Job, suite: Suite) -> tuple[Project, Release]:
    cli, config, settings = job.cli, job.config, job.settings
    head = read_project(config, suite, job.reader, job.toolsets)
    if head.runs_commands:
        check_may_run_commands(job.context)
    redaction.spare(head.names())
    _copy_toolsets(head, job.work)
    release = describe(cli, head, with_judges=True)
    found = [mistake for _, mistake in _refused(cli, head, head.examples)]
    found += (*head.mistakes, *mistakes.in_requests(head), *release.wrong_names().values())
    found += mistakes.in_checks(head, needs_pass_rate=bool(settings.min_pass_rate))
    if settings.fail_on not in DIFF_MODES:
        found += mistakes.in_slices(head, job.reader)
    # A key that the CLI refuses too has been named already.
    if found := found or list(mistakes.unknown_keys(config)):
        raise mistakes.as_error(found)
    return head, release


def _copy_toolsets(project: Project, work: Path) -> None:
    """They are named by their hashes, so those of both sides can share a folder."""
    (work / "toolsets").mkdir(exist_ok=True)
    for name, content in project.toolsets.items():
        # The pull request's comes first, and may mend one that the base has damaged.
        if not (file := work / "toolsets" / name).exists():
            file.write_bytes(content.removeprefix(b"\xef\xbb\xbf"))


def _refused(
    cli: Cli, project: Project, examples: Sequence[Example]
) -> list[tuple[Example | None, Mistake]]:
    """What the CLI does not accept, in the config or in one of these examples."""
    examples = [it for it in examples if not it.toolset or it.toolset in project.toolsets]
    refused = []
    for found in cli.call("check", config=cli_config(project), rows=[e.row for e in examples]):
        example = examples[found["row"]] if found["row"] >= 0 else None
        place = example.place if example else f"'{project.config.path}'"
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in found["keys"])
        key = "".join(steps).removeprefix(".")
        message = found["message"].removeprefix("Value error, ").rstrip(".")
        mistake = Mistake(": ".join(filter(None, [key, message])))
        if found["type"] == "extra_forbidden":
            mistake = Mistake(f"{key} is not a known key", "Correct its spelling, or remove it.")
        elif found["type"] == "missing":
            mistake = Mistake(f"{key} is missing", "Add it.")
        refused.append((example, mistake.at(place)))
    return refused


def plan_against(job: Job, base: Base, head: Side) -> Plan:
    """A mistake in the base stops nothing. It only means that the base cannot answer."""

    def unusable(why: str) -> Plan:
        return Plan(Change(base.commit, left_out=(Note(redaction.redact(why)),)))

    if base.files is None:
        return unusable(base.why_not)
    try:
        old = read_base(head.project, Reader(base.files, job.reader.read_yaml), job.toolsets)
    except Mistake as mistake:
        return unusable(f"the base's config does not load: {mistake.what}")
    except (GitError, RequestError) as error:
        raise not_fetched(error) from None
    if old is None:
        return Plan(Change(base.commit, added=(Note("the suite is new"),)))
    _copy_toolsets(old, job.work)
    known = {example.id: example.row for example in head.project.examples}
    edited = [example for example in old.examples if example.row != known.get(example.id)]
    refused = dict(_refused(job.cli, old, edited))
    if None in refused:
        return unusable(f"the base's config does not load: {refused[None].what}")
    examples = [example for example in old.examples if example not in refused]
    old = replace(old, examples=examples, unread_examples=[*old.unread_examples, *refused.values()])
    release = describe(job.cli, old, with_judges=False)
    why_not = {release.ids[name]: f"{name} has no API key" for name in release.lacking_keys}
    why_not |= {name: mistake.what for name, mistake in release.wrong_names().items()}
    why_not[""] = "no model is named"
    # Equal trees run the same code, so their requests are equal and are not compared.
    files = job.tree.changed if head.code else None
    side = replace(release.side(old, is_base=True), code=head.code if files == () else base.commit)
    plan = plan_change(base.commit, side, head, why_not)
    changed_files = tuple(map(redaction.redact, files or ()))
    shared = tuple(name for name in changed_files if _serves_both_sides(name, old, job.context))
    change = plan.change and replace(plan.change, files=changed_files, shared_files=shared)
    return replace(plan, change=change)


def _serves_both_sides(file: str, base: Project, context: Context) -> bool:
    """The base's copy gets the job's variables, and its packages unless it installs its own."""
    commands = [prompt.command for prompt in base.prompts.values() if prompt.command]
    if f"/{file}@" in context.variables.get("GITHUB_WORKFLOW_REF", ""):
        return bool(commands)
    return bool(_REQUIREMENTS.search(file)) and any(not it.base_setup for it in commands)


def load_checks(job: Job, head: Project, release: Release) -> list[Check]:
    """Opens the project in the CLI. Returns the checks that can run, or stops for a missing key."""
    advisory = (check for check in head.checks if not needs_its_model(check, head.checks))
    skipped = [check for check in advisory if model_of(check) in release.lacking_keys]
    checks = [check for check in head.checks if check not in skipped]
    needed = [*(head.config.models if head.model_prompts else ()), *map(model_of, checks)]
    for model in filter(release.lacking_keys.__contains__, needed):
        if withheld_from := job.context.secrets_withheld_from:
            raise no_secrets("a provider's API key is missing", withheld_from)
        keys = " or ".join(release.lacking_keys[model])
        fix = "Set that variable. In a workflow, pass it from a secret, in env:."
        raise ActionError(f"missing API key for {model}: {keys} is not set", fix)
    for check in skipped:
        runner.annotate("warning", f"{check.name} is skipped, as {model_of(check)} has no API key")
    config = cli_config(head)
    # A command is no part of a pushed run, and nor is a prompt that this suite does not use.
    config["prompts"] = [it.entry for it in head.model_prompts or head.prompts.values()]
    rows = [example.row for example in head.examples]
    evaluators = list(_evaluators(checks, job.work))
    unloaded = job.cli.call("open", config=config, rows=rows, evaluators=evaluators)
    for check in (check for check in checks if check.name in unloaded):
        path, why = check.settings.get("schema_path", check.name), unloaded[check.name]
        raise ActionError(f"'{path}' is not a valid JSON schema: {why}", "Correct the file.")
    return checks


def _evaluators(checks: Sequence[Check], work: Path) -> Iterator[dict[str, Any]]:
    """Each of the CLI's evaluators as a config of its own, so that two of a type stay apart."""
    embedder = {check.family: check.settings for check in checks if check.family == SEMANTIC}
    by_name = {check.name: check for check in checks if check.family not in OWN_FAMILIES}
    for number, (name, check) in enumerate(by_name.items()):
        settings = dict(check.settings)
        if "schema" in settings:
            (path := work / f"schema-{number}.json").write_text(json.dumps(settings.pop("schema")))
            settings["schema_path"] = str(path)
        if "name" in settings:
            settings["name"] = name
        # Arguments are compared by meaning if the suite has an embedding model.
        own = {} if check.family == SEMANTIC else {check.family: [settings]}
        shares_it = check.family in (SEMANTIC, "tool_arguments")
        yield {"name": name, "families": own | (embedder if shares_it else {})}
