"""What reaches a provider when the helper stands between the CLI and litellm."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import evalshift_action as helper
from dev.contract.trial import GOLDEN, Clauses, Trial, evaluate
from dev.stand_ins import projects
from dev.stand_ins.provider import SOURCE, TARGET, Call, completion
from dev.stand_ins.server import Reply, Request
from evalshift_ci.cli import failures, run_files
from evalshift_ci.cli.asking import Asker
from evalshift_ci.cli.call_rules import NO_MODEL
from evalshift_ci.job.project import DEFAULT_MAX_TOKENS, read_project, read_workspace

JUDGE = {"criterion_name": "tone", "criterion_prompt": "Kinder?", "judge_model": "openai/gpt-4.1"}
TOOLS = [
    {"name": name, "description": name, "input_schema": {"type": "object"}}
    for name in ("lookup", "refund")
]


def probe(trial: Trial) -> Clauses:
    defaults = projects.MODELS | {"samples_per_example": 2}
    projects.write_project(
        Path(), projects.examples(2), defaults=defaults, evaluators={"llm_judge": [JUDGE]}
    )
    job = trial.job()
    head = read_project(job.config, GOLDEN, read_workspace, Path())
    bench = helper.validate(job, head, GOLDEN, Asker(job.cli, job.store, job.config, job.work, 1))
    yield "the calls that a probe makes", len(trial.world.provider.requests), 0
    yield "state.json models", bench.models, tuple(projects.MODELS.values())
    yield "state.json samples_per_example", bench.samples, 2
    yield "state.json suite_path", Path(bench.state["suite_path"]).name, GOLDEN.path
    yield "state.json run_id", any(job.work.glob(f"*/{bench.state['run_id']}")), True


def _saved_toolset(tools: list[Any]) -> str:
    written = json.dumps(tools, sort_keys=True, separators=(",", ":"))
    name = hashlib.sha256(written.encode()).hexdigest()
    (folder := Path(".evalshift", "toolsets")).mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps({"tools": tools}), encoding="utf-8")
    return f"sha256:{name}"


def _kinds_of_example() -> dict[str, dict[str, Any]]:
    lookup = {"tool_name": "lookup", "arguments": {"order": "A-1"}}
    history = [
        {"role": "system", "content": "Be {brief}."},
        {"role": "user", "content": "Where is it?"},
        {"role": "assistant", "tool_calls": [{"id": "a", "name": "lookup", "arguments": {}}]},
        {"role": "tool", "tool_call_id": "a", "content": "Shipped."},
    ]
    return {
        "plain text": {"tools": []},
        "history": {"tools": [], "history": history},
        "an empty history": {"tools": [], "history": []},
        "inline tools": {"tools": TOOLS, "history": history[:1]},
        "toolset_ref": {"toolset_ref": _saved_toolset(TOOLS)},
        "an empty toolset": {"toolset_ref": _saved_toolset([])},
        "several rounds": {
            "tools": TOOLS,
            "expected_tools": [lookup],
            "expected_tool_rounds": [[lookup], [{"tool_name": "refund"}]],
            "tool_result_fixtures": [
                [{"tool_name": "lookup", "result": {"late": True}}],
                [{"tool_name": "refund", "error": "Declined."}],
            ],
        },
        "generation_config": {
            "tools": [],
            "generation_config": {"temperature": 0.7, "response_format": {"type": "json_object"}},
        },
        "tool_choice": {"tools": TOOLS, "generation_config": {"tool_choice": "required"}},
    }


def _bodies(trial: Trial) -> list[str]:
    """Those since it was last asked."""
    requests = trial.world.provider.requests
    bodies = sorted(json.dumps(request.json, sort_keys=True) for request in requests)
    requests.clear()
    return bodies


def same_requests(trial: Trial) -> Clauses:
    """The helper works each request out by itself, and must arrive at the CLI's."""
    kinds = _kinds_of_example()
    rows = [
        {"id": str(number), "inputs": {"q": f"<{kind}> {{é}}\n", "n": [1, None]}, **fields}
        for number, (kind, fields) in enumerate(kinds.items())
    ]
    source = 'P = "unused"\nP = """\n  <python_string> {{a}}\\t{q}\n"""\n'
    Path("prompts.py").write_text(source, encoding="utf-8")
    in_file = {"detection": "python_string", "path": "prompts.py", "variable": "P"}
    prompts = [
        {"id": "typed", "detection": "manual", "content": " <manual> {q} {n}\n"},
        {"id": "in-file", "max_tokens": 77, **in_file},
    ]
    defaults = projects.MODELS | {"cache": False}
    projects.write_project(Path(), rows, prompts=prompts, defaults=defaults)
    arguments = ["all", "--yes", "--suite", GOLDEN.path, "--no-insights"]
    if (finished := trial.cli.run(arguments)).code:
        raise failures.cli_failure(finished, arguments)
    plain = _bodies(trial)
    caps = {json.loads(body).get("max_tokens") for body in plain}
    yield "DEFAULT_MAX_TOKENS and a prompt's own", caps, {DEFAULT_MAX_TOKENS, 77}
    evaluate(trial.job())
    ours = _bodies(trial)
    yield "the number of requests", len(ours), len(plain)
    for kind in kinds:
        got, expected = ([body for body in side if f"<{kind}>" in body] for side in (ours, plain))
        yield f"the requests for {kind}", got, expected or "some"


def change_check(trial: Trial) -> Clauses:
    """With one model, `run` is given a second that does not exist."""
    one_model = projects.MODELS | {"source_model": f"openai/{TARGET}"}
    rows = projects.examples(4) + [row | {"tools": TOOLS} for row in projects.examples(1, "tools")]
    for folder, text in ((Path("base"), "{q}"), (Path(), "SHORT {q}")):
        prompts = [{"id": "reply", "detection": "manual", "content": text}]
        # A change to the config's values has the CLI load the base's too.
        projects.write_project(folder, rows, defaults=one_model, prompts=prompts)
    result = evaluate(job := trial.job(base=Path("base")))
    models = [call.model for call in trial.world.provider.calls]
    yield "the calls beside NO_MODEL", models, [TARGET] * 10
    calls = (row for path in job.work.rglob("raw.jsonl") for row in run_files.read_rows(path))
    errors = [row["error"] or "" for row in calls if row["model_id"] == NO_MODEL]
    yield "the calls to NO_MODEL", {error.endswith("not asked") for error in errors}, {True}
    worse = [len(comparison.worse) for comparison in result.findings.changes]
    yield "the verdict on a derived run", (result.gate.verdict, worse), ("fail", [4])


def _prefers_the_longer(call: Call) -> Reply:
    if '"winner"' not in call.prompt:
        is_short = call.model == TARGET and "SHORT" in call.prompt
        return completion(f"Re: {call.prompt}" + ("" if is_short else ", at length"))
    first, second = re.findall(r"(?m)^Re: .*$", call.prompt)
    winner = "tie" if first == second else "A" if len(first) > len(second) else "B"
    return completion(json.dumps({"winner": winner, "reason": "longer"}))


def judge(trial: Trial) -> Clauses:
    """Only if the helper finds both answers in the judge's prompt are equal ones not paid for."""
    rows = projects.examples(4, "SHORT") + projects.examples(4)
    projects.write_project(Path(), rows, evaluators={"llm_judge": [JUDGE]})
    trial.world.provider.script = _prefers_the_longer
    (comparison,) = evaluate(trial.job()).findings.comparisons
    judged = [call for call in trial.world.provider.calls if call.model not in (SOURCE, TARGET)]
    yield "the separators in the judge's prompt", len(judged), 4
    yield "the judge's winner", (len(comparison.worse), comparison.better), (4, 0)
    rules = {example.rule.text for example in comparison.examples}
    yield "scores.jsonl kind of a judge", rules, {"lost on the criterion tone"}


def embeddings(trial: Trial) -> Clauses:
    def embed(request: Request) -> Reply:
        vector = [1.0, float("complete" in str(request.json["input"]))]
        data = [{"object": "embedding", "index": 0, "embedding": vector}]
        usage = {"prompt_tokens": 1, "total_tokens": 1}
        return Reply({"object": "list", "data": data, "model": "m", "usage": usage})

    trial.world.provider.override("/embeddings$", embed)
    semantic = {"embedding_model": "openai/text-embedding-3-small"}
    rows = projects.examples(2, "SHORT") + projects.examples(2)
    projects.write_project(Path(), rows, evaluators={"semantic": semantic})
    (comparison,) = evaluate(trial.job()).findings.comparisons
    yield "the calls for two texts' vectors", len(trial.world.provider.seen("/embeddings$")), 2
    yield "scores.jsonl failure_categories", len(comparison.worse), 2
