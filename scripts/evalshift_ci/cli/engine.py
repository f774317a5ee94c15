"""Calls the CLI's own functions, inside the CLI's process: check, ask, score, analyse, report.

This is the only file that imports the CLI. `host.py` calls the public methods of `Engine`, which
take and return JSON. The contract check covers each name that is used here.
"""

import asyncio
import base64
import copy
import dataclasses
import io
import json
import os
import sys
from array import array
from collections.abc import Sequence
from contextlib import redirect_stdout
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jsonschema
import litellm
import yaml
from evalshift_cli.cli.commands import evaluate
from evalshift_cli.cli.commands._suites import derive_suite_slug
from evalshift_cli.config import loader as config_loader
from evalshift_cli.config.models import EvalShiftConfig, EvaluatorsConfig, MigrationPolicy
from evalshift_cli.evaluators import llm_judge, semantic
from evalshift_cli.evaluators.base import EvalRecord, EvaluatorError
from evalshift_cli.models import client, registry
from evalshift_cli.runner import checkpoint, generation, orchestrator
from evalshift_cli.runner.models import Call, RunState
from evalshift_cli.suite import loader as suite_loader
from evalshift_cli.suite.models import Suite, SuiteExample
from pydantic import ValidationError

from evalshift_ci.cli import yaml_reader
from evalshift_ci.cli.parameters import with_parameters

Json = dict[str, Any]

KNOWN_DEFAULTS = (
    *("source_model", "target_model", "judge_model", "insights_model", "cache"),
    *("concurrency", "max_cost_usd", "max_tokens", "samples_per_example"),
)

_NO_SUITE = "no-suite"
_PLACE = {"run_id": "run", "prompt_id": "prompt", "example_id": "example"}
# The embeddings that the helper has sent for one pair. A missing one is noted as None.
_vectors: ContextVar[dict[str, str | None]] = ContextVar("vectors")


class _Client(client.ModelClient):  # type: ignore[misc]
    """Sends one request, once. The helper does the waiting and the asking again."""

    def __init__(self, request: Json, paid: list[Any], refuse_temperature: set[str]) -> None:
        super().__init__(retry_policy=client.RetryPolicy(max_attempts=1))
        self._request, self._paid, self._round = request, paid, 0
        self._temperature_rejected = refuse_temperature
        self.failure: BaseException | None = None

    async def _dispatch_with_retry(self, model: str, options: Json, **more: Any) -> Any:
        """An example with tool results takes several calls. One that was paid for is reused."""
        self._round += 1
        if self._round > len(self._paid):
            try:
                sent = self._with_our_keys(model, options)
                self._paid.append(await super()._dispatch_with_retry(model, sent, **more))
            except client.ModelClientError as error:
                self.failure = error.__cause__
                raise
        return self._paid[self._round - 1]

    def _with_our_keys(self, model: str, options: Json) -> Json:
        request = self._request
        messages = [*request.get("before", ()), *options["messages"], *request.get("after", ())]
        options = options | {"messages": messages, "max_retries": 0}
        if parameters := dict(request.get("parameters", {})):
            config = request["row"].get("generation_config")
            for name in generation.translate_generation_config(config)[1] or ():
                parameters.pop(name, None)
            options = with_parameters(litellm, options, parameters)
        return copy.deepcopy(options)  # litellm edits a request in place for Gemini.


async def _given_vector(_evaluator: object, text: str) -> list[float]:
    packed = _vectors.get().setdefault(text, None)
    return list(array("f", base64.b64decode(packed))) if packed else [1.0]


def _failure(record: Json, error: BaseException | None) -> Json:
    """The record, with what the helper needs to decide whether to wait."""
    status, response = getattr(error, "status_code", 0), getattr(error, "response", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", {})
    if status >= 500:  # litellm names an error by its body, so an outage can pass for a refusal.
        record["error"] = record["error"].replace("BadRequestError", "InternalServerError")
    return {"record": record, "status": status, "headers": dict(headers)}


def _mistake(keys: Sequence[object], kind: str, message: str, row: int) -> Json:
    return {"keys": keys, "type": kind, "message": message, "row": row}


def _mistakes(error: ValidationError, row: int) -> list[Json]:
    return [_mistake(it["loc"], it["type"], it["msg"], row) for it in error.errors()]


def _cli_order(cell: Any) -> tuple[str, str, int]:
    """The CLI's statistics are seeded, so they depend on the order of its scores."""
    families = [*EvaluatorsConfig.model_fields, family := cell.kind.partition(".")[0]]
    return cell.prompt_id, cell.example_id, families.index(family)


def _replace(function: Any, ours: object) -> None:
    """Each of the CLI's modules has its own name for a function that it has imported."""
    name = function.__name__
    for path, module in list(sys.modules.items()):
        if path.startswith("evalshift_cli") and vars(module).get(name) is function:
            setattr(module, name, ours)


class Engine:
    def __init__(self) -> None:
        self._config: Any = None
        self._suite: Any = Suite()
        self._evaluators: dict[str, Any] = {}
        self._toolsets: Json = {}
        self._paid: dict[str, list[Any]] = {}
        self._refuse_temperature: set[str] = set()
        litellm.DEFAULT_MAX_RETRIES = 0  # Its embedding call takes a `max_retries` of 0 as unset.
        semantic.CosineSimilarityEvaluator._embed = _given_vector
        # The CLI's later stages read the config and the suite again. They get the project that
        # was opened, under the paths that the user typed, which are part of `dataset_hash`.
        _replace(config_loader.load_config, lambda _: self._config)
        _replace(suite_loader.load_jsonl, lambda at: Suite() if at == _NO_SUITE else self._suite)

    # Check

    def read_yaml(self, text: str, is_suite: bool) -> Json:
        return yaml_reader.read(yaml, text, is_suite)

    def describe(self, models: list[str]) -> Json:
        """What this release does with the models' names and with a row's settings."""
        described = {}
        for name in models:
            model = registry.resolve_model(name)
            keys = registry.PROVIDER_ENV_VARS.get(model.provider, ())
            lacks = () if any(map(os.environ.get, keys)) else keys
            described[name] = {"id": model.id, "lacks": lacks}
        settings, template = sorted(generation._HANDLED_KEYS), llm_judge.JUDGE_PROMPT_TEMPLATE
        return {"models": described, "sent_settings": settings, "judge_template": template}

    def check(self, config: Json, rows: list[Json]) -> list[Json]:
        """What the CLI refuses. A mistake has its row's index, or -1 if it is in the config."""
        mistakes: list[Json] = []
        try:
            written = EvalShiftConfig.model_validate(config).defaults.model_fields_set
        except ValidationError as error:
            mistakes += _mistakes(error, -1)
        else:  # A later release may have a default that the helper would pass over.
            message = "this release of the action would ignore it. Remove it, or use a newer one"
            unknown = sorted(written.difference(KNOWN_DEFAULTS))
            mistakes += (_mistake(("defaults", key), "", message, -1) for key in unknown)
        for index, row in enumerate(rows):
            try:
                if (example := SuiteExample.model_validate(row)).toolset_ref:
                    self._tools(example)
            except ValidationError as error:
                mistakes += _mistakes(error, index)
            except orchestrator.CaptureError as error:
                message = f"its toolset is {error.kind.replace('schema', 'not valid')}"
                mistakes.append(_mistake((), "", message, index))
        return mistakes

    def open(self, config: Json, rows: list[Json], evaluators: list[Json]) -> dict[str, str]:
        """Takes a project that passed the check. Returns why an evaluator cannot be loaded."""
        self._config = EvalShiftConfig.model_validate(config)
        self._suite = Suite(examples=rows)
        self._evaluators, unloaded = {}, {}
        for entry in evaluators:
            families = EvaluatorsConfig.model_validate(entry["families"])
            try:
                *_, built = evaluate._build_evaluators(
                    families, Path(), judge_client=None, suite_path=Path(_NO_SUITE)
                )
            except EvaluatorError as error:
                unloaded[entry["name"]] = str(error).partition("): ")[2].partition("\n")[0]
                continue
            built.name = entry["name"]
            self._evaluators[entry["name"]] = built
        return unloaded

    @cached_property
    def _toolset_folders(self) -> Any:
        return orchestrator.toolset_base_candidates(suite_path=Path(_NO_SUITE))

    def _tools(self, example: Any) -> Any:
        return orchestrator.resolve_example_tools(
            example, toolset_bases=self._toolset_folders, toolset_cache=self._toolsets
        )

    # Ask

    def price(self, model: str) -> list[float]:
        """Dollars for a token in and for a token out, or none if the model has no price."""
        try:
            return list(litellm.cost_per_token(model=model, prompt_tokens=1, completion_tokens=1))
        except Exception:  # litellm raises a bare Exception for a model that it does not know.
            return [0.0, 0.0]

    async def ask(self, key: str, model: str, request: Json) -> Json:
        # litellm would report Anthropic's end of the context window as an ordinary stop.
        finish_reasons = litellm.litellm_core_utils.core_helpers._FINISH_REASON_MAP
        finish_reasons["model_context_window_exceeded"] = "length"
        example = SuiteExample.model_validate({"id": "example", **request["row"]})
        paid = self._paid.pop(key, [])
        sender = _Client(request, paid, self._refuse_temperature)
        item = orchestrator.WorkItem(
            prompt=SimpleNamespace(id="prompt"),
            example=example,
            role="target",
            model_id=model,
            tools=self._tools(example),
            max_tokens=request.get("max_tokens"),
        )
        call = await orchestrator._execute(
            client=sender,
            cache=None,
            run_id="run",
            item=item,
            prompt_text=request["text"],
            cache_enabled=False,
        )
        record = call.model_dump(exclude={*_PLACE, "role", "sample_index"})
        if call.error is not None:
            self._paid[key] = paid
            return _failure(record, sender.failure)
        return {"record": record}

    async def embed(self, model: str, text: str) -> Json:
        """The vector is packed as the record's text. Providers work in single precision."""
        try:
            response = await litellm.aembedding(model=model, input=[text], max_retries=0)
        except Exception as error:
            return _failure({"error": str(error)}, error)
        packed = base64.b64encode(array("f", response.data[0]["embedding"])).decode()
        return {"record": {"text": packed, "cost_usd": client._safe_cost(response)}}

    # Score

    async def score(self, names: list[str], row: Json, calls: list[Json], vectors: Json) -> Json:
        """One pair's rows, and the texts whose embeddings were missing, which voids those rows."""
        _vectors.set(vectors)
        example = SuiteExample.model_validate(row)
        place = _PLACE | {"example_id": example.id}
        source, target = (Call(**place | call) for call in calls)
        pair = evaluate._PairedCalls("prompt", example.id, source, target)
        # Older releases give a tool evaluator every pair, even one that was offered no tools.
        skips_tools = hasattr(evaluate, "_offers_no_tools") and evaluate._offers_no_tools(pair)
        cells = []
        for evaluator in (self._evaluators[name] for name in names):
            if not (skips_tools and evaluate._is_tool_evaluator(evaluator)):
                records = await evaluate._score_one(evaluator, pair, "run", {example.id: example})
                cells += evaluate._cells_for(pair, evaluator, records)
        scored = [
            {
                "evaluator_name": cell.evaluator_name,
                "kind": cell.kind,
                "blocking": cell.blocking,
                "record": cell.record and cell.record.model_dump(exclude=set(_PLACE)),
            }
            for cell in cells
        ]
        return {"cells": scored, "missing": [text for text in vectors if vectors[text] is None]}

    def explain_schema(self, schema: Any, answer: Any) -> str:
        """The field and the rule that an answer breaks. It quotes nothing of the answer."""
        errors = jsonschema.Draft7Validator(schema).iter_errors(answer)
        error, path = jsonschema.exceptions.best_match(errors), "$"
        for step in error.absolute_path if error else ():
            is_named = isinstance(step, int) or json.dumps(step) in json.dumps(schema)
            path += f".{step}" if is_named else ".*"
        if not error or error.validator == "required":
            return f"at {path}, {error.message}" if error else ""
        return f"at {path}, it fails {error.validator}: {json.dumps(error.validator_value)}"

    # Analyse and report

    def limits_of_models(self, models: list[str], suite_name: str | None) -> Json:
        """The CLI's notes on what the models do not honour, for a run's state. It asks litellm."""
        sides = {"source": models[0], "target": models[1]}
        varying = orchestrator.detect_non_deterministic_models(**sides)
        others = set(self._refuse_temperature)
        for judge in self._config.evaluators_for(suite_name).llm_judge:
            model = registry.resolve_model(judge.judge_model).id
            others.update(orchestrator.detect_non_deterministic_models(source=model, target=model))
        tools = {example.id: self._tools(example) for example in self._suite.examples}
        return {
            "non_deterministic_models": [*varying, *sorted(others.difference(varying))],
            "dropped_params": orchestrator.detect_dropped_params(
                **sides, suite=self._suite, tools_by_example=tools
            ),
        }

    def _state(self, run: Json) -> Json:
        path, name = Path(run["suite_path"] or _NO_SUITE), run["suite_name"]
        slug = derive_suite_slug(suite_name=name, suite_path=path)
        state = run | {
            "run_id": checkpoint.generate_run_id(suite_slug=slug),
            "config_hash": checkpoint.compute_config_hash(self._config, str(path)),
            "last_checkpoint_at": datetime.now(UTC),
            "status": "completed",
            "suite_path": str(path),
        }
        if hasattr(evaluate, "evaluator_key_gaps"):  # Older releases skip no evaluator.
            gaps = evaluate.evaluator_key_gaps(self._config.evaluators_for(name), os.environ)
            state["skipped_evaluators"] = [evaluate._skipped_record(gap) for gap in gaps]
        return state

    def write_run(self, folder: str, about: Json, pairs: list[Json]) -> str:
        """Writes the files that `run` and `evaluate` would have left. Returns their folder."""
        state = self._state(about)
        directory, cells, run = Path(folder, state["run_id"]), [], {"run_id": state["run_id"]}
        directory.mkdir(parents=True)
        with (directory / "raw.jsonl").open("w", encoding="utf-8") as file:
            for pair in pairs:
                place, sample = pair["place"], {"sample_index": pair["sample"]}
                for call in pair["calls"]:
                    _write_line(file, Call(**run | place | sample | call))
                for cell in pair["cells"]:
                    record = cell["record"] and EvalRecord(**run | place | cell["record"])
                    cells.append(evaluate._ScoredCell(**place | sample | cell | {"record": record}))
        cells = evaluate._reduce_sample_cells(sorted(cells, key=_cli_order))
        with (directory / "scores.jsonl").open("w", encoding="utf-8") as file:
            for cell in (cell for cell in cells if cell.record):
                _write_line(file, cell.record)
        counts = dict.fromkeys(("total_evaluations", "completed_evaluations"), 2 * len(pairs))
        coverage = {"evaluator_coverage": evaluate._coverage_for(cells)}
        checkpoint.write_state(directory, RunState.model_validate(state | counts | coverage))
        return str(directory)

    def analyse(self, folder: str, policy: Json | None) -> Json | None:
        from evalshift_cli.cli.commands.analyze import run_analyze

        directory, opened = Path(folder), self._config
        limits = None if policy is None else MigrationPolicy.model_validate(policy)
        self._config = opened.model_copy(update={"migration_policy": limits})
        try:
            done = run_analyze(
                run_id=directory.name, config_path=Path(), runs_base=directory.parent
            )
        finally:
            self._config = opened
        return done.migration_decision and dataclasses.asdict(done.migration_decision)

    async def report(self, folder: str, insights: bool) -> list[float]:
        """Writes report.html. Returns the cost of each call for the insights."""
        from evalshift_cli.cli.commands.report import run_report

        directory, paid = Path(folder), list[Any]()
        await asyncio.to_thread(
            run_report,
            run_id=directory.name,
            config_path=Path(),
            runs_base=directory.parent,
            insights=insights,
            client=_Client({}, paid, set()),
        )
        return [client._safe_cost(response) for response, _ in paid]

    def command(self, arguments: list[str]) -> Json:
        """Runs an `evalshift` command through its published entry point."""
        (entry_point,) = entry_points(group="console_scripts", name="evalshift")
        sys.argv = ["evalshift", *arguments]
        with redirect_stdout(io.StringIO()) as output:
            try:
                code = entry_point.load()()
            except SystemExit as stop:
                code = stop.code
            except Exception as error:  # The CLI's frames would be no help in a job's log.
                print(f"{type(error).__name__}: {error}")
                code = 1
        return {"code": int(bool(code)), "lines": output.getvalue().splitlines()}


def _write_line(file: Any, model: Any) -> None:
    """In ASCII, as the CLI splits lines at U+2028 too."""
    file.write(json.dumps(model.model_dump(mode="json")) + "\n")
