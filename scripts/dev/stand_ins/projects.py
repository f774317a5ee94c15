"""Writes small EvalShift projects. JSON is YAML, so the config needs no library."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dev.stand_ins.provider import SOURCE, TARGET

# Instant answers make latency ratios noise.
LOOSE_LATENCY = {"max_latency_increase": 10.0}
MODELS = {"source_model": f"openai/{SOURCE}", "target_model": f"openai/{TARGET}"}


def examples(count: int, word: str = "question", tag: str = "") -> list[dict[str, Any]]:
    """`word` goes in the prompt, where `provider.by_keyword` looks for it."""
    name = f"{tag}-{word}".strip("-").lower()
    return [
        {
            "id": f"{name}-{index:02}",
            "inputs": {"q": f"{word} {tag} {index}"},
            "tags": [tag] if tag else [],
            "tools": [],
        }
        for index in range(count)
    ]


def write_suite(path: Path, rows: Iterable[object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def write_config(folder: Path, **changes: object) -> None:
    """A change to None leaves that key out."""
    config = {
        "project": "acme/agent",
        "prompts": [{"id": "reply", "detection": "manual", "content": "{q}", "variables": ["q"]}],
        "defaults": MODELS,
        "evaluators": {"structural": [{"type": "length", "min_chars": 5}]},
        "migration_policy": LOOSE_LATENCY,
    } | changes
    folder.mkdir(parents=True, exist_ok=True)
    kept = {key: value for key, value in config.items() if value is not None}
    (folder / "evalshift.yaml").write_text(json.dumps(kept, indent=2), encoding="utf-8")


def write_project(folder: Path, rows: Iterable[object], **changes: object) -> None:
    write_config(folder, **changes)
    write_suite(folder / "golden.jsonl", rows)


def write_suites(folder: Path, suites: dict[str, list[dict[str, Any]]], **changes: object) -> None:
    wired = {name: {"path": f".evalshift/suites/{name}/golden.jsonl"} for name in suites}
    write_config(folder, suites=wired, **changes)
    for name, rows in suites.items():
        write_suite(folder / wired[name]["path"], rows)
