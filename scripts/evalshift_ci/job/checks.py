"""Faults in a project that the CLI finds only after it has paid, or never."""

import difflib
import re
from contextlib import suppress

from evalshift_ci.errors import ActionError
from evalshift_ci.fields import Fields
from evalshift_ci.job.project import (
    Project,
    Unreadable,
    read_examples,
    read_workspace,
    suite_file,
    tags_of,
)
from evalshift_ci.results import Suite


def check_files(project: Project) -> None:
    if pointer := next((why for why in project.faults.values() if "LFS pointer" in why), ""):
        raise ActionError(f"{pointer}, not the file itself", "Give actions/checkout lfs: true.")


def check_evaluators(project: Project, needs_absolute: bool) -> None:
    if not project.evaluators:
        raise ActionError(
            "no evaluators are configured for this suite, so nothing would be scored",
            "Add one under evaluators:. A suite with its own must be selected with 'suite-name'.",
        )
    for evaluator in project.evaluators:
        settings = Fields(evaluator.settings)
        if evaluator.family == "agent_trace" or settings.raw("traces") == "imported":
            raise ActionError(
                "an evaluator needs imported traces, which a run in CI does not have",
                "Leave agent_trace and 'traces: imported' evaluators out of this suite.",
            )
        is_off = (
            evaluator.family == "trace_invariants" and evaluator.blocking and not project.faults
        )
        if is_off and not any(map(evaluator.applies_to, project.prompts)):
            raise ActionError(
                f"applies_to of {evaluator.name} matches no prompt, so its rules would be off",
                f"The prompts are: {', '.join(project.prompts)}.",
            )
        try:
            re.compile(settings.raw("pattern"))
        except re.error as error:
            cause = f"the regex evaluator cannot be loaded: {error}"
            raise ActionError(cause, "Correct its pattern.") from None
        if settings.raw("schema_path") and evaluator.schema is None:
            raise bad_schema(settings.raw("schema_path"), "it is missing or not JSON")
    if needs_absolute and not any(e.blocking and e.is_absolute for e in project.evaluators):
        raise ActionError(
            "'min-pass-rate' is set, but no blocking evaluator of this suite has a pass rate",
            "Add a regex, schema, length or expected-tool evaluator, or leave the input out.",
        )


def bad_schema(path: str, why: str, evidence: str = "") -> ActionError:
    return ActionError(
        f"the json_schema evaluator cannot be loaded from '{path}': {why}",
        "Correct the file, or its schema_path, which is relative to the config file.",
        evidence,
    )


def check_slice_names(project: Project, suite: Suite) -> None:
    """A limit on a slice that no suite has would be off without a word."""
    config, tags = project.config, tags_of(*project.examples.values())
    if tags.issuperset(config.slice_limits.values):
        return
    others = {suite_file(config, Suite(name)) for name in config.suites.values}
    if not suite.name:  # other jobs may run the files beside it
        others.update(suite_file(config, suite).parent.glob("*.jsonl"))
    for path in others:
        with suppress(Unreadable):
            tags |= tags_of(*read_examples(path, read_workspace).values())
    for name in (name for name in config.slice_limits.values if name not in tags):
        by_lower_case = {tag.lower(): tag for tag in tags}
        near = difflib.get_close_matches(name.lower(), by_lower_case, 1)
        hint = f"; the nearest tag is '{by_lower_case[near[0]]}'" if near else ""
        raise ActionError(
            f"migration_policy.slices limits '{name}', but no example has that tag{hint}",
            "Spell the slice as the tag is spelled, tag some examples, or delete the limit.",
        )
