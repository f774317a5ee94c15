"""What the helper types, and what the commands print."""

from dataclasses import replace
from pathlib import Path

import evalshift_action as helper
from dev.contract.trial import GOLDEN, Clause, Clauses, Trial, advised, evaluate
from dev.stand_ins import hosted, projects
from evalshift_ci.errors import ActionError
from evalshift_ci.remote.hosted import SUSPENDED_ADVICE

SELECTION = ("--config", "--suite", "--suite-name")
ELSEWHERE = ("--config", "--runs-base")
FLAGS = {
    "all": ("--yes", "--runs-base", *SELECTION),
    "run": ("--yes", "--from", "--to", "--suite"),
    "evaluate": ELSEWHERE,
    "analyze": ELSEWHERE,
    "report": ("--insights", "--no-insights", *ELSEWHERE),
    "push": ("--no-create-project", *SELECTION),
}


def flags(trial: Trial) -> Clauses:
    """Asks the parser, which refuses an unknown flag even beside --help. Help hides some."""

    def exit_code(command: str, *typed: str) -> int:
        words = (word for flag in typed for word in (flag, "value"))
        return trial.cli.run([command, *words, "--help"]).code

    for command, wanted in FLAGS.items():
        for flag in wanted if exit_code(command, *wanted) else ():
            yield f"the exit code of evalshift {command} {flag}", exit_code(command, flag), 0


def push(trial: Trial) -> Clauses:
    projects.write_project(Path(), projects.examples(1))
    job, service = trial.job(hosted=True), trial.world.hosted
    findings = evaluate(job).findings
    yield "the URL that push prints", findings.run_id in service.bundles, True
    examples = service.bundles.get(findings.run_id, {}).get("examples", ())
    yield "the bundle of a derived run", [row["example_id"] for row in examples], ["question-00"]
    uncreating = replace(job, settings=replace(job.settings, create_project=False))
    upgrade = f"{service.url}/upgrade"
    for pusher, reply, fix in (
        (job, hosted.error(402, "Quota used up", upgrade_url=upgrade), f"Upgrade: {upgrade}"),
        (job, hosted.error(403, "Permission denied: run:create"), "missing the 'run:create'"),
        (job, hosted.error(403, "Account suspended", "account_suspended"), SUSPENDED_ADVICE),
        (job, hosted.error(404, "Not found"), "Check project:"),
        (uncreating, hosted.error(404, "Not found"), "Check project:"),
    ):
        service.override("POST /runs$", reply)
        refusal = None
        try:
            helper.push(pusher, findings)
        except ActionError as error:
            refusal = error
        service.heal()
        yield advised(f"what push prints on HTTP {reply.status}", refusal, fix)


def run_failures(trial: Trial) -> Clauses:
    def fails_on(what: str, fix: str) -> Clause:
        problem = helper.evaluate(trial.job(), GOLDEN).findings.problem
        return advised(f"what the CLI prints on {what}", problem, fix)

    rows = projects.examples(1, "broken")
    projects.write_project(Path(), rows, evaluators={"tool_selection": [{"name": "routing"}]})
    yield fails_on("nothing scored", "selected by 'suite-name'")
    keyless = projects.MODELS | {"target_model": "anthropic/claude-sonnet-4-5"}
    projects.write_project(Path(), rows, defaults=keyless)
    yield fails_on("a missing key", "Set that variable")
    lost = {"id": "lost", "inputs": {"q": "lost"}, "toolset_ref": f"sha256:{'0' * 64}"}
    projects.write_project(Path(), [lost])
    yield fails_on("a missing toolset", "Commit .evalshift/toolsets/")
    Path("schema.json").write_text('{"type": "no such type"}', encoding="utf-8")
    by_schema = {"structural": [{"type": "json_schema", "schema_path": "schema.json"}]}
    projects.write_project(Path(), rows, evaluators=by_schema)
    yield fails_on("an invalid schema", "its schema_path")
    projects.write_project(Path(), rows)
    suite = Path(GOLDEN.path)
    suite.write_text(suite.read_text(encoding="utf-8"), encoding="utf-8-sig")
    yield fails_on("a byte order mark", "without a byte order mark")
