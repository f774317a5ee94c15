"""Turns each entry under `evaluators:` into checks. Only this file knows them by name."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evalshift_ci.digest import digest
from evalshift_ci.fields import Fields
from evalshift_ci.project.config import DEFAULT_EMBEDDER, DEFAULT_JUDGE, Config, timeout_of
from evalshift_ci.project.expectations import check_regex
from evalshift_ci.project.files import Mistake, Reader, noting
from evalshift_ci.project.prompts import command_text
from evalshift_ci.project.schemas import read_schema
from evalshift_ci.results import Suite
from evalshift_ci.scores import Check, Kind

# The action scores these itself. The CLI scores the other families.
EXPECTED, JUDGE, SCORERS = OWN_FAMILIES = "expected", "llm_judge", "scorers"
SEMANTIC = "semantic"
_SCORER_KEYS = ("name", "command", "blocking", "applies_to", "timeout")


def expected_check(config: Config, has_rubric: bool) -> Check:
    judge = config.defaults.raw("judge_model") or config.models[0]
    if has_rubric and not judge:
        what = f"'{config.path}' names no model that could judge a rubric"
        raise Mistake(what, "Set defaults.judge_model.")
    settings = {"judge_model": judge} if has_rubric else {}
    return Check(
        EXPECTED, "is what the example expects", Kind.PASS_FAIL, EXPECTED, EXPECTED, settings
    )


def model_of(check: Check) -> str:
    """The model that a check calls, if it calls one."""
    if check.family == SEMANTIC:
        return str(check.settings.get("embedding_model", DEFAULT_EMBEDDER))
    return str(check.settings.get("judge_model", ""))


def needs_its_model(check: Check, checks: Sequence[Check]) -> bool:
    """An advisory check is left out when its model has no key, unless a blocking one needs it."""
    arguments = (dict(c.settings) for c in checks if c.blocking and c.family == "tool_arguments")
    return check.blocking or (check.family == SEMANTIC and '"semantic"' in json.dumps([*arguments]))


def read_checks(
    config: Config, suite: Suite, reader: Reader, mistakes: list[Mistake]
) -> Iterator[Check]:
    """Two evaluators that would share a name are numbered, as the CLI would average them."""
    own = config.suites[suite.name]["evaluators"]
    families = Fields({**config.values["evaluators"].values, **own.values})
    seen = Counter([EXPECTED])
    for family, written in families.values.items():
        for entry in [families[family]] if isinstance(written, dict) else families.objects(family):
            with noting(mistakes, f"'{config.path}', evaluators.{family}"):
                checks = list(_checks(family, entry, config, reader))
                seen.update({check.name for check in checks})
                for check in checks:
                    number = f"#{seen[check.name]}" if seen[check.name] > 1 else ""
                    yield replace(check, name=check.name + number)


def _checks(family: str, entry: Fields, config: Config, reader: Reader) -> Iterator[Check]:
    if family == "agent_trace" or entry.raw("traces") == "imported":
        fix = "Leave agent_trace and 'traces: imported' evaluators out of this suite."
        raise Mistake("it needs imported traces, which a run in CI does not have", fix)
    name = entry.raw("name") or family
    # The CLI reads all of these as false.
    is_advisory = str(entry.values.get("blocking")).lower() in ("false", "no", "off", "0", "f", "n")
    scope = tuple(entry.strings("applies_to")) if "applies_to" in entry else ("*",)
    usual = Check(
        name,
        f"passes {name}",
        Kind.PASS_FAIL,
        family=family,
        axis=family,
        settings=entry.values,
        blocking=not is_advisory,
        scope=scope,
        needs_tools=family.startswith(("tool_", "trace_")),
        migration_ignores_scope=family not in (SCORERS, "trace_invariants"),
    )
    similar = replace(usual, kind=Kind.SIMILARITY)
    match family:
        case "structural":
            yield _structural(replace(usual, name=f"{family}.{entry.raw('type')}"), config, reader)
        case "semantic":
            yield replace(similar, name="semantic.cosine", title="means the same as before")
        case "llm_judge":
            yield _judge(usual, config)
        case "tool_selection":
            # YAML reads a bare `off` as false.
            if entry.values.get("conformance") not in ("off", False):
                axis, title = f"{family}.conformance", "calls the expected tools"
                yield replace(usual, axis=axis, title=title, of_expected_tools=True)
            if entry.values.get("divergence") not in ("off", False):
                axis, title = f"{family}.divergence", "calls the same tools as before"
                yield replace(similar, axis=axis, title=title, own_limit="max_tool_divergence")
        case "tool_arguments" if entry.raw("against") == "expected":
            yield replace(usual, title="gives tools the expected arguments")
        case "tool_arguments":
            title = "gives tools the same arguments as before"
            yield replace(similar, title=title, own_limit="max_tool_argument_drift")
        case "tool_trace_structure":
            yield replace(similar, title="makes as many tool calls as before")
        case "trace_invariants":
            title, limit = f"keeps the trace rules of {name}", "max_invariant_violations"
            yield replace(usual, title=title, own_limit=limit, is_assertion=True)
        case "scorers":
            yield _scorer(usual, config.folder, reader)
        case _:  # A later CLI's evaluator is scored by that CLI, or refused by this one.
            yield usual


def _structural(check: Check, config: Config, reader: Reader) -> Check:
    entry = Fields(check.settings)
    if entry.raw("type") == "regex":
        check_regex(entry.raw("pattern"), "the pattern")
        return replace(check, title=f"matches {entry.raw('pattern')}")
    if path := entry.raw("schema_path"):
        settings = {**entry.values, "schema": read_schema(config.folder / path, reader)}
        return replace(check, title=f"is JSON that fits {path}", settings=settings)
    least, most = entry.values.get("min_chars"), entry.values.get("max_chars")
    bounds = f"at most {most}" if least is None else f"at least {least}"
    bounds = bounds if None in (least, most) else f"{least} to {most}"
    return replace(check, title=f"has {bounds} characters", excuses_difference=False)


def _judge(check: Check, config: Config) -> Check:
    criterion = Fields(check.settings).raw("criterion_name")
    model = config.defaults.raw("judge_model") or DEFAULT_JUDGE
    return replace(
        check,
        name=f"{JUDGE}.{criterion}",
        title=f"is as good for a judge of '{criterion}'",
        kind=Kind.PREFERENCE,
        settings={"judge_model": model, **check.settings},
    )


def _scorer(check: Check, folder: Path, reader: Reader) -> Check:
    entry = Fields(check.settings)
    for key in (key for key in entry.values if key not in _SCORER_KEYS):
        raise Mistake(f"'{key}' is not a known key", f"A scorer has: {', '.join(_SCORER_KEYS)}.")
    if not entry.raw("name"):
        raise Mistake("a scorer has no name", "Write it as in {name: sql, command: ./check.sh}.")
    words = re.findall(r"[\w./@+-]+", command_text(entry, "command"))
    # `python -m evals.check` names a file too.
    paths = dict.fromkeys([*words, *(f"{word.replace('.', '/')}.py" for word in words)])
    files = {}
    for path in (path for path in paths if path[0] != "/"):
        # A binary or a huge file, such as a Python or a database, is not part of the suite.
        with suppress(Mistake):
            if (content := reader.files.read(folder / path)) and b"\0" not in content:
                files[path] = digest(content.replace(b"\r\n", b"\n").hex())
    return replace(check, settings={**entry.values, "timeout": timeout_of(entry), "files": files})
