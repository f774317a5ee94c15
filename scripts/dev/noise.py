"""How often noisy models turn a whole job red, with and without the recheck.

Usage: python3 scripts/dev noise [--trials N | --real N] [--examples N] [--models N] [ROW ...]

The simulation runs the action's own recheck and gate on modelled scores. `--real N` runs the
first N of the same trials on the real helper and CLI instead, and sets the two side by side.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import cast

import evalshift_action as action
from dev import ROOT
from dev.stand_ins import modelled_cli, projects
from dev.stand_ins.modelled_cli import EVALUATOR, POLICY, PROMPT, ModelledBench
from dev.stand_ins.noisy import BASE, GOOD, HEAD, NoisyModels, Scenario
from dev.stand_ins.provider import SOURCE, TARGET
from dev.stand_ins.world import HELPER, open_world, read_outputs
from evalshift_ci.cli.asking import Request
from evalshift_ci.compare import scores
from evalshift_ci.compare.comparison import net_split
from evalshift_ci.compare.derived import Bench
from evalshift_ci.compare.pairing import Pair
from evalshift_ci.compare.recheck import recheck
from evalshift_ci.compare.scores import Scored
from evalshift_ci.job.inputs import Inputs, Settings, read_settings
from evalshift_ci.render.markdown import table
from evalshift_ci.results import Check, Comparison, Findings, Suite, Verdict

ROWS = {
    "five": ("Harmless edit; 5% of answers fail at random", Scenario(0.05, 0.05)),
    "eight": ("Harmless edit; 8% of answers fail at random", Scenario(0.08, 0.08)),
    "coin": ("Harmless edit; one example in five is a coin toss", Scenario(coin_toss_every=5)),
    "judge": ("Harmless edit; a judge guesses one time in five", Scenario(judge_guesses=0.2)),
    "samples": ("Harmless edit; 5% noise, three samples", Scenario(0.05, 0.05, samples=3)),
    "broken": ("One example in ten broken; 5% noise", Scenario(0.05, 0.05, broken_every=10)),
    "rise": ("Failures rise from 5% to 25%", Scenario(0.05, 0.25)),
    "broken-judge": (
        "One example in ten broken; a judge guesses one time in five",
        Scenario(broken_every=10, judge_guesses=0.2),
    ),
    "broken-samples": (
        "One example in ten broken; 5% noise, three samples",
        Scenario(0.05, 0.05, broken_every=10, samples=3),
    ),
}
PROJECTS = {1: "One model: one change check", 2: "Two models: a migration and two change checks"}

Side = tuple[str, str]  # a model, and BASE or HEAD


@dataclass(frozen=True)
class Cell:
    row: str
    examples: int
    models: int

    @property
    def scenario(self) -> Scenario:
        return ROWS[self.row][1]

    @property
    def checks(self) -> list[tuple[Check, Side, Side]]:
        changes = [(Check.CHANGE, (m, BASE), (m, HEAD)) for m in (SOURCE, TARGET)[: self.models]]
        return [(Check.MIGRATION, (SOURCE, HEAD), (TARGET, HEAD))] * (self.models > 1) + changes

    @property
    def first_calls(self) -> int:
        """A judge's calls count too."""
        judged = len(self.checks) if self.scenario.judge_guesses else 0
        return (2 * self.models + judged) * self.examples * self.scenario.samples

    def trials(self, count: int) -> list[str]:
        """Their names, which are their seeds."""
        return [f"{self.row}-{self.examples}-{self.models}-{number}" for number in range(count)]


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    added_calls: int = 0


def first_runs(cell: Cell, trial: str) -> Iterator[Scored]:
    """With only the examples whose sides differ: no rule asks more of a tie than its number."""
    scenario, samples = cell.scenario, range(cell.scenario.samples)
    answers = {
        side: [[scenario.answer(trial, *side, e, s) for s in samples] for e in range(cell.examples)]
        for side in {side for _, *sides in cell.checks for side in sides}
    }
    for check, *sides in cell.checks:
        pairs, rows = [], []
        for example, texts in enumerate(zip(*map(answers.__getitem__, sides), strict=True)):
            own = [modelled_cli.sample_scores(scenario, *two) for two in zip(*texts, strict=True)]
            if any(before != after for before, after in own):
                rows.append(modelled_cli.score_row(scenario, str(example), own))
                for sample in samples:
                    requests = (Request(m, f"{side} {example}", sample) for m, side in sides)
                    pairs.append(Pair(PROMPT, str(example), *requests))
        yield Scored(check, Path(), pairs, rows, rows, ())


def compared(run: Scored, total: int) -> Comparison:
    decision = modelled_cli.decide([row["delta"] for row in run.rows], total)
    net = replace(net_split([[row] for row in run.rows]), total=total)
    return Comparison(
        check=run.check,
        models=(SOURCE, TARGET),
        directory=run.directory,
        decision=decision,
        on_quality=decision,
        budgets=decision.budgets,
        compared=total,
        worse=tuple(scores.place_of(row) for row in run.rows if scores.direction(row) < 0),
        better=net.better,
        net=net,
        groups={(PROMPT, EVALUATOR): net},
    )


def simulate(cell: Cell, trial: str, settings: Settings) -> tuple[Outcome, Outcome]:
    """One job without the recheck, and the same job with it."""
    runs = list(first_runs(cell, trial))
    comparisons = [compared(run, cell.examples) for run in runs]
    first = action.with_comparisons(Findings(Suite()), comparisons, settings)
    bench = ModelledBench(cell.scenario, trial)
    for index in action.worth_rechecking(first, settings):
        run, done = recheck(cast(Bench, bench), runs[index], action.is_one_sided)
        comparisons[index] = replace(compared(run, cell.examples), recheck=done)
    second = action.with_comparisons(first, comparisons, settings)
    without, rechecked = (action.judge(known, settings).gate.verdict for known in (first, second))
    return Outcome(without), Outcome(rechecked, bench.added_calls)


def write_project(folder: Path, cell: Cell, trials: Sequence[str], side: str) -> None:
    suites = {
        trial: [
            {"id": str(example), "inputs": {"q": f"{trial} {example}"}, "tools": []}
            for example in range(cell.examples)
        ]
        for trial in trials
    }
    judge = {"criterion_name": EVALUATOR, "criterion_prompt": "Which is better?", "blocking": True}
    by_judge = {"llm_judge": [judge | {"judge_model": "openai/gpt-4.1"}]}
    by_pattern = {"structural": [{"type": "regex", "pattern": f"^{GOOD}"}]}
    target = f"openai/{(SOURCE, TARGET)[cell.models - 1]}"
    defaults = {"target_model": target, "samples_per_example": cell.scenario.samples}
    projects.write_suites(
        folder,
        suites,
        prompts=[{"id": PROMPT, "detection": "manual", "content": side + " {q}"}],
        defaults=projects.MODELS | defaults,
        evaluators=by_judge if cell.scenario.judge_guesses else by_pattern,
        migration_policy=POLICY | projects.LOOSE_LATENCY,
    )


def run_for_real(cell: Cell, trials: Sequence[str], runner: Path) -> list[Outcome]:
    """Each trial is a suite of one job: suites share the CLI's start and are judged apart."""
    with open_world() as world, tempfile.TemporaryDirectory() as folder:
        for side in (BASE, HEAD):
            write_project(Path(folder, side), cell, trials, side)
        world.github.base = Path(folder, BASE)
        world.provider.script = models = NoisyModels(cell.scenario)
        inputs = {"hosted": "false", "suite-name": "*", "cache": "false", "comment": "false"}
        done = subprocess.run(
            [sys.executable, "-S", HELPER],
            cwd=Path(folder, HEAD),
            env=world.job_environment(runner, inputs),
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
    results = json.loads(read_outputs(runner / "outputs").get("results", "[]"))
    verdicts = {result["suite"]: Verdict(result["verdict"]) for result in results}
    if set(verdicts) != set(trials) or Verdict.ERROR in verdicts.values():
        sys.exit(f"A trial reached no verdict:\n{done.stdout[-4000:]}{done.stderr}")
    return [Outcome(verdicts[trial], models.calls[trial] - cell.first_calls) for trial in trials]


def count(outcomes: Sequence[Outcome], verdict: Verdict = Verdict.FAIL) -> int:
    return sum(outcome.verdict is verdict for outcome in outcomes)


def added(cell: Cell, outcomes: Sequence[Outcome]) -> str:
    return f"{sum(o.added_calls for o in outcomes) / len(outcomes) / cell.first_calls:.1%}"


def simulated_table(cells: Sequence[Cell], trials: int, settings: Settings) -> str:
    rows = []
    for cell in cells:
        both = (simulate(cell, trial, settings) for trial in cell.trials(trials))
        without, rechecked = zip(*both, strict=True)
        counts = count(without), count(rechecked), count(rechecked, Verdict.INCONCLUSIVE)
        shares = (f"{number / trials:.1%}" for number in counts)
        rows.append((ROWS[cell.row][0], str(cell.examples), *shares, added(cell, rechecked)))
    header = "Red without the recheck", "Red with it", "Undecided with it", "Added calls"
    return table(("Models", "Examples", *header), rows)


def real_table(cells: Sequence[Cell], trials: int, settings: Settings, runner: Path) -> str:
    rows = []
    for cell in cells:
        real = run_for_real(cell, cell.trials(trials), runner)
        simulated = [simulate(cell, trial, settings)[1] for trial in cell.trials(trials)]
        alike = sum(a.verdict is b.verdict for a, b in zip(real, simulated, strict=True))
        counts = (f"{number} of {trials}" for number in (count(real), count(simulated), alike))
        calls = added(cell, real), added(cell, simulated)
        rows.append((ROWS[cell.row][0], str(cell.examples), *counts, *calls))
        print(*rows[-1], sep="; ", file=sys.stderr)  # a row takes a minute
    header = "Red", "Red, simulated", "Same verdict", "Added calls", "Added calls, simulated"
    return table(("Models", "Examples", *header), rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--trials", type=int, default=1000, metavar="N")
    parser.add_argument("--real", type=int, default=0, metavar="N")
    parser.add_argument("--examples", type=int, action="append", help="Default: 100 and 400.")
    parser.add_argument("--models", type=int, action="append", choices=PROJECTS)
    given = parser.parse_args()
    sizes = given.examples or (100, 400)
    if set(given.rows) - set(ROWS) or given.trials < 1 or given.real < 0 or min(sizes) < 20:
        parser.error(f"choose from {', '.join(ROWS)}, with a trial or more of 20 examples or more")
    # The gate reads only the inputs' defaults, but they have to name a config that exists.
    config = ROOT / "examples" / "support-agent" / "evalshift.yaml"
    settings = read_settings(Inputs({"hosted": "false", "config": str(config)}))
    with tempfile.TemporaryDirectory() as runner:
        for models in given.models or PROJECTS:
            cells = [Cell(row, size, models) for row, size in product(given.rows or ROWS, sizes)]
            if given.real:
                text = real_table(cells, given.real, settings, Path(runner))
            else:
                text = simulated_table(cells, given.trials, settings)
            print(f"{PROJECTS[models]}\n\n{text}\n", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
