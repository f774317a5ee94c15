"""How often the gate is red, on pull requests drawn from recorded outcomes of real models.

Usage: python3 scripts/dev noise OUTCOMES_FOLDER [ROW ...] [--examples N] [--trials N | --real N]

The folder's trials.py gives each example's chance of passing on both sides. The action's own
asking, grouping and rule then decide, and only the answers are made up. `--real N` runs N of the
same trials through the real helper and CLI, and fails if a verdict differs.
"""

import argparse
import asyncio
import io
import json
import math
import random
import runpy
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from dev import ROOT
from dev.stand_ins import projects
from dev.stand_ins.noisy import BASE, HEAD, Chances, NoisyModels, Trial
from dev.stand_ins.world import HELPER, open_world, read_outputs
from evalshift_action import change_gate
from evalshift_ci import rule
from evalshift_ci.compare.counting import RATE, Limits, Run
from evalshift_ci.compare.pairing import Pair, Request
from evalshift_ci.compare.running import EarlyStop, Runner
from evalshift_ci.compare.scoring import Scored, Scorer
from evalshift_ci.job.inputs import Inputs, read_settings
from evalshift_ci.project.examples import Example
from evalshift_ci.project.prompts import Prompt
from evalshift_ci.render.markdown import table
from evalshift_ci.results import CheckRow, Comparison, Purpose, Spend, Verdict
from evalshift_ci.scores import Answer, Check, Kind, Note, Score

SIZES = 6, 20, 50, 100, 400
# The gate reads only the inputs' defaults, but they have to name a file that exists.
SETTINGS = read_settings(Inputs({"hosted": "false", "config": str(ROOT / "action.yml")}))
STRICT = {RATE: 0.03}

Kinds = Mapping[str, Callable[[int, random.Random], tuple[Chances, Chances]]]


@dataclass(frozen=True)
class Row:
    kind: str  # a function in trials.py
    detail: str = ""
    policy: Mapping[str, float] | None = None
    models: int = 1
    checks: int = 1  # with none, a judge decides
    prompts: int = 1
    tags: int = 0

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [f"`{self.kind}`", self.detail]))

    @property
    def model_names(self) -> list[str]:
        return list(projects.MODELS.values())[: self.models]

    def rows(self, trial: Trial, size: int) -> list[dict[str, Any]]:
        return [
            {
                "id": str(number),
                "inputs": {"q": f"{trial.name} {number}"},
                "tags": [f"tag{number % self.tags}"] if self.tags else [],
                "tools": [],
            }
            for number in range(size)
        ]


ROWS = {
    "unchanged": Row("unchanged"),
    "unchanged-strict": Row("unchanged", "3% limit", STRICT),
    "two-models": Row("unchanged", "two models", models=2),
    "two-models-strict": Row("unchanged", "two models, 3% limit", STRICT, models=2),
    "many": Row("unchanged", "3 checks, 2 prompts, 5 tags", checks=3, prompts=2, tags=5),
    "judge": Row("unchanged", "a judge with lasting preferences", checks=0),
    "reworded": Row("reworded"),
    "reworded-strict": Row("reworded", "3% limit", STRICT),
    "swapped": Row("swapped"),
    "swapped-strict": Row("swapped", "3% limit", STRICT),
    "broken": Row("broken"),
    "weaker": Row("weaker"),
}


@dataclass(frozen=True)
class Result:
    verdict: Verdict  # the worst change check's, unless a migration fails
    calls: int


def make_trial(kinds: Kinds, name: str, size: int, number: int) -> Trial:
    row, seed = ROWS[name], f"{name}-{size}-{number}"
    rng = random.Random(seed)
    prompts = (f"p{index}" for index in range(row.prompts))
    return Trial(
        seed, {p: [kinds[row.kind](size, rng) for _ in range(row.checks)] for p in prompts}
    )


class TrialScorer:
    """As much of a `Scorer` and its `Asker` as a `Runner` uses."""

    concurrency, spend, answers = 1, Spend(), (Answer({}), Answer({}))

    def __init__(self, trial: Trial) -> None:
        self.asker, self.trial, self.calls = self, trial, set[object]()

    async def finish(self) -> None:
        pass

    async def ask(self, pair: Pair, ask: int, checks: Sequence[Check]) -> Scored:
        example = int(pair.example.id)
        sides = ((it.model, it.key.split()[0]) for it in (pair.before, pair.after))
        calls = [(*side, pair.prompt, example, ask) for side in sides]
        self.calls.update(calls)
        before, after = (self.trial.passes(*call) for call in calls)
        if not before:
            self.calls.add((example, ask))
            has_won = self.trial.preferred(example) == HEAD
            before, after = [not has_won], [has_won]
        scores = [Score.of(c, before[int(c.name)], after[int(c.name)], Note()) for c in checks]
        return Scored(pair, ask, self.answers, scores, ())


async def simulate(row: Row, size: int, trial: Trial) -> Result:
    """Takes the steps of `SuiteRun`, with no files, no CLI and no provider."""
    examples = [Example(it["id"], True, "", it, "", None, (), {}) for it in row.rows(trial, size)]
    prompts = [Prompt(name, {}) for name in trial.chances]

    def run(purpose: Purpose, *sides: tuple[str, str]) -> Run:
        pairs = []
        for prompt, example in product(prompts, examples):
            before, after = (
                Request(model, f"{side} {example.id}", cast(Any, None), prompt, example)
                for model, side in sides
            )
            pairs.append(Pair(before, after, example))
        return Run(purpose, (sides[0][0], sides[1][0]), pairs)

    changes = [run(Purpose.CHANGE, (model, BASE), (model, HEAD)) for model in row.model_names]
    targets = [(model, HEAD) for model in row.model_names]
    migrations = [run(Purpose.MIGRATION, *targets)] if row.models > 1 and row.policy else []
    kind = Kind.PASS_FAIL if row.checks else Kind.PREFERENCE
    checks = [Check(str(index), "", kind) for index in range(row.checks or 1)]
    scorer = TrialScorer(trial)
    runner, options = Runner(cast(Scorer, scorer), checks, 1), rule.Options()
    limits = Limits(SETTINGS.max_drop, row.policy or {})
    may_stop = row.models == 1 and size > rule.EARLY_STOP_EXAMPLES
    await runner.ask_first(
        migrations + changes, 0, EarlyStop(limits, options) if may_stop else None
    )
    await runner.decide(changes, limits, options)
    verdict = max(map(change_verdict, changes), key=list(Verdict).index)
    if verdict is not Verdict.FAIL and any(map(fails_the_cli, migrations)):
        await runner.decide(migrations, Limits(None, STRICT), rule.Options(is_migration=True))
        verdict = verdict if rule.is_chance(migrations[0].rulings) else Verdict.FAIL
    return Result(verdict, len(scorer.calls))


def change_verdict(run: Run) -> Verdict:
    groups = (it.group for it in run.rulings if it.group.scope is rule.Scope.PROMPT)
    rows = tuple(CheckRow(it.prompt, it.check, it.size, it.passing) for it in groups)
    rulings = tuple(run.rulings)
    comparison = Comparison(run.purpose, run.models, len(run.pairs), rows=rows, rulings=rulings)
    return change_gate(comparison, SETTINGS).verdict


def fails_the_cli(run: Run) -> bool:
    """Its verdict on one check under a strict limit: the whole Wilson interval is over it."""
    worse, total = sum(entry.history.asks[0] == -1 for entry in run.entries), len(run.entries)
    limit = STRICT[RATE]
    return worse / total - limit > 1.96 * math.sqrt(limit * (1 - limit) / total)


def run_for_real(row: Row, trials: Sequence[tuple[int, Trial]], runner: Path) -> list[Result]:
    """Each trial is a suite of one job: suites share the CLI's start and are judged apart."""
    patterns = [{"type": "regex", "pattern": f"pass{index}"} for index in range(row.checks)]
    judge = {"criterion_name": "c", "criterion_prompt": "?", "judge_model": "openai/gpt-4.1"}
    config = {
        "defaults": projects.MODELS | {"target_model": row.model_names[-1], "concurrency": 1},
        "evaluators": {"structural": patterns} if patterns else {"llm_judge": [judge]},
        "migration_policy": row.policy and {**row.policy, **projects.LOOSE_LATENCY},
    }
    suites = {trial.name: row.rows(trial, size) for size, trial in trials}
    with open_world() as world, tempfile.TemporaryDirectory() as folder:
        for side in (BASE, HEAD):
            prompts = [
                {"id": name, "detection": "manual", "content": f"{side} {name} {{q}}"}
                for name in trials[0][1].chances
            ]
            projects.write_suites(Path(folder, side), suites, prompts=prompts, **config)
        world.github.base = Path(folder, BASE)
        world.provider.script = models = NoisyModels([trial for _, trial in trials])
        inputs = {"hosted": "false", "suite-name": "*", "cache": "true", "comment": "false"}
        done = subprocess.run(
            [sys.executable, "-S", HELPER],
            cwd=Path(folder, HEAD),
            env=world.job_environment(runner, inputs),
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
    results = []
    for suite in json.loads(read_outputs(runner / "outputs").get("results", "[]")):
        if suite["verdict"] == Verdict.ERROR:
            sys.exit(f"A trial reached no verdict:\n{done.stdout[-4000:]}{done.stderr}")
        gates = suite["comparisons"]
        verdicts = (
            it["verdict"] for it in gates if "fail" in it.values() or it["check"] == "change"
        )
        verdict = max(map(Verdict, verdicts), key=list(Verdict).index)
        results.append(Result(verdict, models.calls[suite["suite"]]))
    return results


def simulated(row: Row, trials: Iterable[tuple[int, Trial]]) -> list[Result]:
    async def each() -> list[Result]:
        return [await simulate(row, size, trial) for size, trial in trials]

    with redirect_stdout(io.StringIO()):  # The runner reports its progress.
        return asyncio.run(each())


def compare_with_real(kinds: Kinds, names: Sequence[str], sizes: Sequence[int], count: int) -> bool:
    """The trials are spread over the table's cells."""
    chosen = list(islice(product(range(count), sizes, names), count))
    rows, results = [], []
    with tempfile.TemporaryDirectory() as runner:
        for name in dict.fromkeys(name for *_, name in chosen):
            trials = [
                (size, make_trial(kinds, name, size, n)) for n, size, it in chosen if it == name
            ]
            real = run_for_real(ROWS[name], trials, Path(runner))
            for (_, trial), *both in zip(trials, real, simulated(ROWS[name], trials), strict=True):
                rows.append((trial.name, *(f"{it.verdict}, {it.calls} calls" for it in both)))
                results.append(both)
    same = sum(real.verdict is ours.verdict for real, ours in results)
    exact = sum(real == ours for real, ours in results)
    print(table(("Trial", "Real", "Simulated"), rows))
    print(f"\n{same} of {count} verdicts agree, and {exact} also in the number of calls.")
    return same == count


def measure(kinds: Kinds, name: str, size: int, count: int) -> dict[str, float]:
    """The shares for one cell, by the titles of their tables."""
    row, trials = ROWS[name], [make_trial(kinds, name, size, number) for number in range(count)]
    results = simulated(row, ((size, trial) for trial in trials))
    red = [trial for trial, it in zip(trials, results, strict=True) if it.verdict is Verdict.FAIL]
    first_calls = size * row.prompts * (2 * row.models + (not row.checks))
    shares = {
        "Red": len(red) / count,
        "Undecided": fmean(it.verdict is Verdict.INCONCLUSIVE for it in results),
        "Added calls": fmean(it.calls for it in results) / first_calls - 1,
    }
    if row.kind in ("reworded", "swapped") and red:
        sides = (trial.chances["p0"][0] for trial in red)
        shares["Reds whose suite truly fell"] = fmean(sum(a) - sum(b) > 1e-9 for a, b in sides)
    return shares


def print_tables(kinds: Kinds, names: Sequence[str], sizes: Sequence[int], count: int) -> None:
    tables: dict[str, dict[str, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
    for name, size in product(names, sizes):
        print(f"{name}, {size} examples", file=sys.stderr)
        for title, share in measure(kinds, name, size, count).items():
            tables[title][ROWS[name].title][size] = f"{100 * share:.1f}"
    for title, rows in tables.items():
        cells = ((row, *(own.get(size, "") for size in sizes)) for row, own in rows.items())
        print(f"{title}, in percent\n\n{table(('Examples', *map(str, sizes)), cells)}\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="OUTCOMES_FOLDER")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--examples", type=int, action="append", help=f"Default: {SIZES}.")
    parser.add_argument("--trials", type=int, default=2000, metavar="N")
    parser.add_argument("--real", type=int, default=0, metavar="N")
    given = parser.parse_args()
    names, sizes = given.rows or list(ROWS), given.examples or SIZES
    if set(names) - set(ROWS) or min(given.trials, *sizes) < 1 or given.real < 0:
        parser.error(f"choose rows from {', '.join(ROWS)}, and numbers above 0")
    if not (given.folder / "trials.py").is_file():
        parser.error(f"{given.folder} has no trials.py")
    kinds = runpy.run_path(str(given.folder / "trials.py"))
    if given.real:
        return int(not compare_with_real(kinds, names, sizes, given.real))
    print_tables(kinds, names, sizes, given.trials)
    return 0


if __name__ == "__main__":
    sys.exit(main())
