"""Whole runs: the requests and the pushed run are the plain CLI's, and the push's flags work."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from dev.contract.project import AGENT, EDITED, JUDGE, TEXT, WRITER
from dev.contract.trial import Clauses, Trial
from dev.plain_cli import LAST_RUN, plain_cli
from dev.stand_ins import hosted
from evalshift_ci.cli import failures, run_files
from evalshift_ci.remote.hosted import KEY_ADVICE, SUSPENDED_ADVICE
from evalshift_ci.results import Suite

# These differ between any two runs.
_VARYING = re.compile(
    r"run_id|created_at|generated_at|duration_seconds|.*latency.*|economics_summary"
)
_SHOWN_DIFFERENCES = 8
_OF_STATISTICS = re.compile(r"statistic(?:s|al)|significan|\bp-value|migration report")


def _selecting(suite: Suite) -> list[str]:
    return ["--suite-name", suite.name] if suite.name else ["--suite", suite.path]


def _requests(trial: Trial) -> list[str]:
    """Those since the last time. The judge's prompt is our own, and insights quote latencies."""
    sent = [request.json for request in trial.world.provider.requests]
    trial.world.provider.requests.clear()
    # The helper embeds each text once, and no text that both sides share.
    asks = [json.dumps(body) for body in sent if "input" not in body]
    return sorted(body for body in asks if JUDGE not in body and WRITER not in body)


def _values(value: Any, path: str = "") -> Iterator[tuple[str, object]]:
    """Each value in a bundle by its path. The order of a sum shows in its last digits."""
    if isinstance(value, dict) and value.get("kind") == "llm_judge":
        value = value | {"explanation": None}  # Ours has the judge's reason.
    if isinstance(value, dict) and "latency" not in str(value.get("name")):
        for key in (key for key in value if not _VARYING.fullmatch(key)):
            yield from _values(value[key], f"{path}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _values(item, f"{path}[{index}]")
    elif not isinstance(value, dict):
        yield path, round(value, 6) if isinstance(value, float) else value


def plain_project(trial: Trial) -> Clauses:
    commands = (
        (Path(), [*command, *_selecting(suite)])
        for suite in (TEXT, AGENT)
        for command in (["all", "--yes"], ["push", LAST_RUN])
    )
    trial.run(plain_cli(trial.environment, commands))
    plain_requests, plain_bundles = _requests(trial), list(trial.world.hosted.bundles.values())
    pushed = [trial.evaluate(suite).findings.run_id for suite in (TEXT, AGENT)]
    requests = _requests(trial)
    yield "the number of requests", len(requests), len(plain_requests)
    only_ours, only_plain = {*requests} - {*plain_requests}, {*plain_requests} - {*requests}
    yield "a request", min(only_ours, default=""), min(only_plain, default="")
    for run_id, plain_bundle in zip(pushed, plain_bundles, strict=True):
        ours, plain = dict(_values(trial.world.hosted.bundles[run_id])), dict(_values(plain_bundle))
        differing = [path for path in plain | ours if ours.get(path) != plain.get(path)]
        for path in differing[:_SHOWN_DIFFERENCES]:
            yield f"the pushed run's {path[1:]}", ours.get(path), plain.get(path)
        yield "insights in the pushed run", ours.get(".insights.model") is not None, True


def change_check(trial: Trial) -> Clauses:
    """Its run has no analysis, which the CLI's report has to do without."""
    job = replace(trial.job, settings=replace(trial.job.settings, hosted=False))
    result = trial.evaluate(EDITED, job)
    yield "the verdict on an edit", result.gate.verdict, "fail"
    page = Path(result.report_path).read_text(encoding="utf-8")
    yield "the job's verdict in report.html", "The job&#x27;s verdict" in page, True
    said = set(_OF_STATISTICS.findall(page.partition("<body")[2]))
    yield "talk of statistics in report.html", said, set()


def push_refusals(trial: Trial) -> Clauses:
    """The helper picks its advice by the CLI's words."""
    trial.evaluate(AGENT)
    service, run = trial.world.hosted, next(run_files.RUNS.glob("*agent*")).name
    push = ["push", run, "--config", "evalshift.yaml", *_selecting(AGENT)]
    upgrade = f"{service.url}/upgrade"
    for reply, flags, fix in (
        (hosted.error(401, "Invalid token"), [], KEY_ADVICE),
        (hosted.error(402, "Quota used up", upgrade_url=upgrade), [], f"Upgrade: {upgrade}"),
        (hosted.error(403, "Permission denied: run:create"), [], "missing the 'run:create'"),
        (hosted.error(403, "Account suspended", "account_suspended"), [], SUSPENDED_ADVICE),
        (hosted.error(404, "Not found"), [], "Check project:"),
        (hosted.error(404, "Not found"), ["--no-create-project"], "Check project:"),
    ):
        service.override("POST /runs$", reply, times=1)
        _, lines = trial.job.cli.command([*push, *flags], 60)
        refusal = failures.push_refusal(lines)
        advice = fix if refusal and fix in refusal.fix else lines
        yield " ".join([f"the advice on HTTP {reply.status}", *flags]), advice, fix
