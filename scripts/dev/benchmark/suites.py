"""Suites and pull requests that are made afresh from the run's seed, so that none is tuned to."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dev.benchmark.jobs import ONE_MODEL, Lab, Pull, prompt
from dev.stand_ins import projects
from dev.stand_ins.provider import Call, completion
from dev.stand_ins.server import Reply

BEFORE, AFTER = "Answer: ", "Answer briefly: "
# A question with one of these words loses or gains its citation under the edited prompt.
BREAKS, MENDS = "(fragile)", "(mendable)"
CITES = {"expected": {"contains": "[HELP-12]"}}
ONLY_EXPECTED = {"evaluators": None, "migration_policy": None}

_TAGS = ("refunds", "orders", "account", "other")
_WORDS = ("when", "will", "my", "tent", "boots", "order", "refund", "arrive", "ship", "be", "sent")


def questions(lab: Lab, count: int) -> list[dict[str, Any]]:
    chance = lab.chance
    return [
        {
            "id": f"case-{number}",
            "inputs": {"q": f"{' '.join(chance.choices(_WORDS, k=25))} {number}"},
            "tags": [chance.choice(_TAGS)],
        }
        for number in chance.sample(range(10**7), count)
    ]


def marked(rows: list[dict[str, Any]], word: str) -> list[dict[str, Any]]:
    return [row | {"inputs": {"q": f"{row['inputs']['q']} {word}"}} for row in rows]


def answer(call: Call) -> Reply:
    """No two answers are the same, so that a judge has to read each pair."""
    if '"winner"' in call.prompt:
        return completion('{"winner": "tie", "reason": "alike"}')
    is_edited = AFTER in call.prompt
    cites = (BREAKS if is_edited else MENDS) not in call.prompt
    number = zlib.crc32(call.prompt.encode())
    return completion(f"Parcel {number} ships today." + " [HELP-12]" * cites)


def write(
    folder: Path, rows: list[dict[str, Any]], wording: str, config: Mapping[str, Any]
) -> None:
    usual = {"defaults": ONE_MODEL, "prompts": [prompt(wording)], **ONLY_EXPECTED}
    projects.write_project(folder, [CITES | row for row in rows], **usual | dict(config))


def prompt_edit(lab: Lab, rows: list[dict[str, Any]], **config: Any) -> Pull:
    """One model on a pull request that rewords the prompt: two calls an example."""
    write(files := lab.new_folder(), rows, BEFORE, config)
    pull = Pull(lab.world, files)
    write(files, rows, AFTER, config)
    pull.push()
    return pull
