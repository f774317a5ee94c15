"""More breakage never gives a better verdict. Seeded, on the real CLI."""

import random

import pytest

from dev.stand_ins import projects
from dev.stand_ins.provider import TARGET, completion
from evalshift_ci.results import Verdict
from harness.pull import CITES, ONE_MODEL, prompt


@pytest.mark.parametrize("seed", range(4))
def test_more_breakage_never_gives_a_better_verdict(job, seed):
    """Each suite of the job has the examples of the one before it broken, and more."""
    rng, against_base = random.Random(seed), seed % 2
    size = rng.choice([3, 4] if seed < 2 else [6, 9, 14])
    policy = projects.LOOSE_LATENCY | {
        "max_overall_regression_rate": rng.choice([0.05, 0.1] if seed < 2 else [0.3, 1]),
        "min_equivalence_rate": 0,
    }
    steps = sorted({0, size - 1, size, *rng.sample(range(size), 3)})
    suites = {f"s{n}": projects.examples(n, "BROKEN") + projects.examples(size - n) for n in steps}

    def script(call):
        is_judged = call.prompt.startswith("new a") and (against_base or call.model == TARGET)
        return completion("No." if is_judged and "BROKEN" in call.prompt else "[HELP-1]")

    job.provider.script = script
    config = {"evaluators": CITES, "migration_policy": policy}
    config |= {"defaults": ONE_MODEL} if against_base else {}
    for age in ("old", "new") if against_base else ("new",):
        job.branch_off()
        prompts = [prompt(f"{age} {name} {{q}}", name) for name in "ab"]
        projects.write_suites(job.workspace, suites, prompts=prompts, **config)
    results = job.run(suite_name="*", hosted="false", compare_base=str(bool(against_base))).results
    # A suite too small for the CLI's tests is undecided even with nothing broken.
    ranks = [list(Verdict).index(Verdict(entry["verdict"])) for entry in results]
    assert ranks == sorted(ranks)
    assert results[0]["conclusion"] == "success"
    assert results[-1]["verdict"] == "fail"
