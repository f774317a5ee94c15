"""Has the CLI ask the models, each request at most once, and keeps one suite's bill."""

import hashlib
import json
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from evalshift_ci import runner
from evalshift_ci.cli import failures, run_files
from evalshift_ci.cli.call_rules import NO_MODEL, OVER_CAP, STALLED, VARIABLE, Purpose, Rules
from evalshift_ci.cli.process import Cli, Finished
from evalshift_ci.cli.responses import Store
from evalshift_ci.fields import Fields
from evalshift_ci.job.config import Config
from evalshift_ci.redaction import redact
from evalshift_ci.results import Fault, Spend

PROGRESS_SECONDS = 10.0
UNKEPT_DRAW = -1  # for a call that is to show how things are now
_PLACE_IN_RUN = ("run_id", "prompt_id", "example_id", "role", "sample_index")


@dataclass(frozen=True, slots=True)
class Request:
    """`body` is JSON: all that is sent besides the model. A later `draw` asks again."""

    model: str
    body: str
    sample: int = 0
    draw: int = 0


@dataclass(frozen=True, slots=True)
class Answer:
    """`row` is the CLI's record of the call. Answers of one `batch` were timed together."""

    row: Mapping[str, Any]
    batch: str
    replayed: bool = False

    @property
    def tool_calls(self) -> list[Any]:
        return list((self.row["trace"] or {}).get("calls", ()))

    @property
    def fault(self) -> Fault | None:
        if self.row["error"] is not None:
            return Fault.ERROR
        if self.row["finish_reason"] == "length":
            return Fault.CUT_OFF
        refused = (self.row["trace"] or {}).get("raised_refusal")
        said_something = self.row["text"].strip() or self.tool_calls or refused
        filtered = self.row["finish_reason"] == "content_filter"
        return Fault.EMPTY if filtered or not said_something else None


class Asker:
    def __init__(
        self, cli: Cli, store: Store, config: Config, folder: Path, stall_minutes: float
    ) -> None:
        self.cli, self.store, self.config, self.folder = cli, store, config, folder
        self.stall_minutes = stall_minutes
        self.answers: dict[Request, Answer] = {}
        self.toolsets: dict[str, bytes] = {}
        self.spend = Spend()
        self._overshot = False
        self._numbers = count()
        self._last_progress = time.monotonic()

    def new_folder(self) -> Path:
        folder = self.folder / str(next(self._numbers))
        folder.mkdir(parents=True)
        return folder

    @property
    def is_over_cap(self) -> bool:
        cap = self.config.max_cost_usd
        return cap is not None and self.spend.live_usd > cap

    def command(
        self,
        arguments: Sequence[str],
        purpose: Purpose,
        *,
        cwd: Path | None = None,
        draw: int = 0,
        watch: Callable[[], None] | None = None,
    ) -> Finished:
        """Runs a command that may call a model, and adds its other calls to the bill."""
        ledger, cap = self.folder / "ledger", self.config.max_cost_usd
        self.folder.mkdir(parents=True, exist_ok=True)
        ledger.write_bytes(b"")
        # Answers that were complete when they passed the cap are still judged, within reason.
        allowance = 2 if self._overshot and purpose == Purpose.SCORE else 1
        budget = None if cap is None else allowance * cap - self.spend.live_usd
        memo, setup = str(self.store.verdicts), self.store.setup
        rules = Rules(purpose, self.stall_minutes * 60, budget, str(ledger), memo, setup, draw)

        def show_judging() -> None:
            self._progress(lambda: f"{ledger.read_bytes().count(10)} judge calls done")

        try:
            variables = {VARIABLE: json.dumps(vars(rules))}
            finished = self.cli.run(
                arguments, cwd=cwd, variables=variables, watch=watch or show_judging
            )
        finally:
            noted = ledger.read_text(encoding="utf-8").splitlines()
            costs = [float(line) for line in noted if line not in (STALLED, OVER_CAP)]
            self.spend += Spend(len(costs), sum(costs))
        if STALLED in noted and purpose != Purpose.EXPLAIN:
            raise failures.stalled(self.stall_minutes)
        if OVER_CAP in noted and purpose == Purpose.SCORE:
            raise failures.over_cap(self.spend.live_usd, cap or 0, "some of the judging")
        return finished

    def probe(self, arguments: Sequence[str], runs: Path, cwd: Path | None = None) -> Fields:
        """Has the CLI check all that it checks before its first call. Returns the run's state."""

        def stop_if_calling() -> None:
            if any(runs.glob("*/raw.jsonl")):
                raise failures.unknown_cli("it calls models in a way that the action cannot stop")

        finished = self.command(arguments, Purpose.PROBE, cwd=cwd, watch=stop_if_calling)
        if finished.code:
            raise failures.cli_failure(finished, arguments)
        for state in runs.glob("*/state.json"):
            return run_files.read_json(state)
        raise failures.unknown_cli(f"no local EvalShift runs found in {runs}")

    def ask(self, requests: Iterable[Request], most_errors: float = float("inf")) -> None:
        """Fills `answers`. It stops short once a model has more than `most_errors`."""
        missing = [r for r in dict.fromkeys(requests) if r not in self.answers]
        missing = [request for request in missing if not self._replay(request)]
        errors: Counter[str] = Counter()
        try:
            for models, questions in _batches(missing):
                self._ask_batch(models, questions, errors, most_errors)
        except _TooManyErrors:
            return
        if unanswered := sum(request not in self.answers for request in missing):
            cap = self.config.max_cost_usd or 0
            raise failures.over_cap(self.spend.live_usd, cap, f"{unanswered} calls")
        self._overshot |= bool(missing) and self.is_over_cap

    def accepts(self, bodies: Iterable[str], model: str) -> bool:
        """Whether the CLI would send these, without sending any."""
        folder = self._write_project([Request(model, body) for body in bodies])
        return not self.command(_asking(model, model), Purpose.PROBE, cwd=folder).code

    def _key(self, request: Request) -> str:
        asked = [self.store.setup, request.model, request.body, request.sample, request.draw]
        return hashlib.sha256(json.dumps(asked).encode()).hexdigest()

    def _replay(self, request: Request) -> bool:
        if stored := self.store.answers.get(self._key(request)):
            self.answers[request] = Answer(stored["row"], stored["batch"], replayed=True)
            self.spend += Spend(replayed_calls=1, replayed_usd=stored["row"]["cost_usd"])
        return bool(stored)

    def _keep(self, request: Request, answer: Answer) -> None:
        self.answers[request] = answer
        self.spend += Spend(1, answer.row["cost_usd"])
        written = json.dumps(answer.row)
        is_worth_keeping = answer.fault in (None, Fault.CUT_OFF) and request.draw != UNKEPT_DRAW
        if is_worth_keeping and redact(written) == written:
            self.store.answers.put(self._key(request), {"row": answer.row, "batch": answer.batch})

    def _ask_batch(
        self,
        models: Sequence[str],
        questions: list[Request],
        errors: Counter[str],
        most_errors: float,
        may_resume: bool = True,
    ) -> None:
        """Asks both models the same questions in one run, so that they are timed together."""
        folder, batch = self._write_project(questions), secrets.token_hex(4)
        source, target = (*models, NO_MODEL)[:2]
        model_of = {"source": source, "target": target}
        follower = run_files.Follower(folder / run_files.RUNS)
        done, expected = 0, len(questions) * len(models)

        def collect() -> None:
            nonlocal done
            for row in follower.new_calls():
                model = model_of[row["role"]]
                if model != NO_MODEL and not (row["error"] or "").endswith((OVER_CAP, STALLED)):
                    request = replace(questions[int(row["example_id"])], model=model)
                    kept = {key: value for key, value in row.items() if key not in _PLACE_IN_RUN}
                    self._keep(request, Answer(kept, batch))
                    errors[model] += row["error"] is not None
                    done += 1

        def progress() -> str:
            return f"{done} of {expected} calls done"

        def watch() -> None:
            collect()
            self._progress(progress)
            if max(errors.values(), default=0) > most_errors:
                raise _TooManyErrors

        runner.log(f"Asking {' and '.join(models)}: {expected} calls")
        try:
            finished = self.command(
                _asking(source, target), Purpose.ANSWER, cwd=folder, watch=watch
            )
        finally:
            collect()
        self._progress(progress, now=True)
        if finished.code and done < expected:
            if not may_resume:
                raise failures.cli_failure(finished, ["run"])
            runner.warn("the CLI crashed; asking again for what is missing")
            asked = (replace(question, model=model) for question in questions for model in models)
            for rest in _batches([request for request in asked if request not in self.answers]):
                self._ask_batch(*rest, errors, most_errors, may_resume=False)

    def _write_project(self, questions: Sequence[Request]) -> Path:
        """A project of one prompt, whose examples are the requests."""
        folder = self.new_folder()
        rows = []
        for number, question in enumerate(questions):
            row = json.loads(question.body)
            max_tokens = row.pop("max_tokens")
            rows.append(row | {"id": str(number), "inputs": {"text": row["inputs"]}})
        run_files.write_rows(folder / "asked.jsonl", rows)
        usual = self.config.values["defaults"].values
        config = {
            "prompts": [{"id": "asked", "detection": "manual", "content": "{text}"}],
            "defaults": {"cache": False, "max_tokens": max_tokens}
            | ({"concurrency": usual["concurrency"]} if "concurrency" in usual else {}),
        }
        run_files.write_config(folder, config)
        (folder / "toolsets").mkdir()
        for name, content in self.toolsets.items():
            (folder / "toolsets" / name).write_bytes(content)
        return folder

    def _progress(self, describe: Callable[[], str], now: bool = False) -> None:
        if now or time.monotonic() - self._last_progress >= PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            runner.log(f"Progress: {describe()}, ${self.spend.live_usd:.4f} spent")


class _TooManyErrors(Exception):
    pass


def _asking(source: str, target: str) -> list[str]:
    return ["run", "--yes", "--from", source, "--to", target, "--suite", "asked.jsonl"]


def _batches(requests: Iterable[Request]) -> list[tuple[Sequence[str], list[Request]]]:
    """One run's worth each: one or two models, and questions with one token cap."""
    models_of = defaultdict(list)
    for request in requests:
        models_of[Request("", request.body, request.sample, request.draw)].append(request.model)
    batches = defaultdict(list)
    for question, models in models_of.items():
        max_tokens = json.loads(question.body)["max_tokens"]
        for start in range(0, len(models), 2):
            batches[tuple(models[start : start + 2]), max_tokens].append(question)
    return [(models, questions) for (models, _), questions in batches.items()]
