"""A pull request that breaks every answer is never green, however it rearranges the project."""

import json
import os
import random
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import pytest

from dev.stand_ins.projects import write_suite
from dev.stand_ins.provider import completion
from evalshift_ci.results import Purpose, Suite
from harness.planning import plan

pytestmark = pytest.mark.git

# RESHUFFLED_JOBS=300 tries that many through the real script, which takes minutes.
JOBS, PLANS = int(os.environ.get("RESHUFFLED_JOBS", "4")), 300
PLACES_TO_BREAK = ("prompt", "inputs", "history", "model")


@dataclass(frozen=True)
class Layout:
    """A project. A prompt is its id and its text, and an example its id and its two inputs."""

    prompts: tuple[tuple[str, str], ...]
    examples: tuple[tuple[str | None, tuple[str, str]], ...]
    checks_by: str
    variables: tuple[str, str] = ("a", "b")
    config: str = "evalshift.yaml"
    suite_file: str = "golden.jsonl"
    suite_key: str = ""
    prompt_folder: str = ""  # Without one, the prompts are in the config.
    broken: str = ""

    @property
    def suite(self):
        return Suite(name=self.suite_key) if self.suite_key else Suite(path=self.suite_file)

    def write(self, folder):
        config = folder / self.config
        config.parent.mkdir(parents=True, exist_ok=True)
        settings = {
            "prompts": [self._prompt(name, text, config.parent) for name, text in self.prompts],
            "defaults": {"source_model": "openai/" + (self._mark("model").strip() or "gpt-4o")},
        }
        if self.checks_by == "evaluator":
            scope = [name for name, _ in self.prompts]
            cites = {"type": "regex", "pattern": "HELP", "applies_to": scope}
            settings["evaluators"] = {"structural": [cites]}
        suite = folder / self.suite_file
        if self.suite_key:
            settings["suites"] = {self.suite_key: {"path": os.path.relpath(suite, config.parent)}}
        config.write_text(json.dumps(settings))
        write_suite(suite, rows := [self._row(*example) for example in self.examples])
        if suite.suffix != ".jsonl":
            suite.write_text(json.dumps(rows))

    def _mark(self, place):
        return " BREAK" * (self.broken == place)

    def _prompt(self, name, text, folder):
        first, second = self.variables
        content = f"{text}{self._mark('prompt')}: {{{first}}} {{{second}}}"
        if not self.prompt_folder:
            return {"id": name, "content": content}
        path = PurePosixPath(self.prompt_folder, f"{name}.md")
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(content)
        return {"id": name, "path": str(path)}

    def _row(self, name, values):
        sent = values[0], values[1] + self._mark("inputs")
        row = {
            "inputs": dict(sorted(zip(self.variables, sent, strict=True))),
            "history": [{"role": "system", "content": "Be kind" + self._mark("history")}],
        }
        expected = {"expected": {"equals": right_answer(" ".join(values))}}
        return row | ({"id": name} if name else {}) | (expected if self.checks_by == "row" else {})


def right_answer(question):
    return "HELP " + " ".join(re.findall(r"#\d+", question))


def answer(model, request):
    return "No." if "BREAK" in f"{model} {request}" else right_answer(str(request))


def shuffled(rng, items):
    return tuple(rng.sample(items, len(items)))


def rekeyed(rng, entries, may_lose_ids):
    """Some ids are new, some change places, and some may go."""
    names = [name for name, _ in entries]
    ways = [
        [f"new-{n}" for n in range(len(names))],
        [rng.choice([name or f"was-{n}", f"new-{n}"]) for n, name in enumerate(names)],
        shuffled(rng, names),
        *[[None] * len(names)] * may_lose_ids,
    ]
    return tuple(zip(rng.choice(ways), (value for _, value in entries), strict=True))


def pull_request(seed):
    """The base, and a head that is rearranged and broken."""
    rng = random.Random(seed)
    # Among these, two examples often have the same inputs the other way round.
    questions = [(f"#{first}", f"#{second}") for first in range(4) for second in range(4)]
    has_ids = rng.random() < 0.7
    base = Layout(
        prompts=tuple((f"p{n}", f"Task {n}") for n in range(rng.randint(1, 3))),
        examples=tuple(
            (f"e{n}" if has_ids else None, values)
            for n, values in enumerate(rng.sample(questions, rng.choice([1, 2, 3, 6, 12])))
        ),
        checks_by=rng.choice(["evaluator", "row"]),
        config=rng.choice(["evalshift.yaml", "app/evalshift.yaml"]),
        suite_key=rng.choice(["", "main"]),
        prompt_folder=rng.choice(["", "prompts"]),
    )
    edits = [
        ("prompts", lambda it: rekeyed(rng, it, may_lose_ids=False)),
        ("prompts", lambda it: shuffled(rng, it)),
        ("examples", lambda it: rekeyed(rng, it, may_lose_ids=True)),
        ("examples", lambda it: shuffled(rng, it)),
        ("variables", lambda _: rng.choice([("x", "y"), ("y", "x"), ("b", "a"), ("b", "c")])),
        ("config", lambda _: rng.choice(["evals/evalshift.yaml", "evals/gate.yml", "gate.yaml"])),
        (
            "suite_file",
            lambda _: rng.choice(["evals/golden.jsonl", "s.jsonl", "a/b.json", "s.yaml"]),
        ),
        ("suite_key", lambda _: rng.choice(["", "main", "renamed"])),
        ("prompt_folder", lambda _: rng.choice(["", "texts"])),
    ]
    head = replace(base, broken=rng.choice(PLACES_TO_BREAK))
    for field, edit in edits:
        if rng.random() < 0.5:
            head = replace(head, **{field: edit(getattr(head, field))})
    return base, head


def passes(request, example):
    said = answer(request.model, request.body)
    return said == example.expected["equals"] if example.expected else "HELP" in said


def test_each_prompt_is_set_against_good_answers_of_the_bases_or_must_stand_by_itself(tmp_path):
    for seed in range(PLANS):
        (base, head), folder = pull_request(seed), tmp_path / str(seed)
        base.write(folder / "base")
        head.write(folder / "head")
        change, runs = plan(folder, head.config, head.suite)
        changed = (pair for run in runs if run.purpose is Purpose.CHANGE for pair in run.pairs)
        compared = [pair for pair in changed if pair.before.example is not pair.example]
        alone = [pair for run in runs if run.purpose is Purpose.NO_BASE for pair in run.pairs]
        assert all(passes(pair.before, pair.judged_by) for pair in compared), (seed, base, head)
        for prompt, _ in head.prompts:
            gated = {pair.example for pair in compared + alone if pair.prompt == prompt}
            assert 2 * len(gated) >= len(head.examples), (seed, base, head)
        assert not change.sends_the_same, (seed, base, head)


@pytest.mark.parametrize("seed", range(JOBS))
def test_the_job_is_red(job, pull, seed):
    base, head = pull_request(seed)
    for side, commit in ((base, pull.set_base), (head, pull.push)):
        shutil.rmtree(job.workspace)
        side.write(job.workspace)
        commit()
    job.provider.script = lambda call: completion(answer(call.model, call.body))
    outcome, _ = pull.run(config=head.config, suite=head.suite.path, suite_name=head.suite.name)
    (result,) = outcome.results
    assert (outcome.code, result["verdict"]) == (1, "fail"), (result["reason"], base, head)
    assert re.match(r"worse than the base|prompt '[\w-]+' has no base", result["reason"])
