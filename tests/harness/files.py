"""Reads a project from texts in memory, as a job would, but without the CLI."""

import json
from pathlib import Path

import yaml

from evalshift_ci.cli import yaml_reader
from evalshift_ci.project import mistakes
from evalshift_ci.project.config import read_config
from evalshift_ci.project.files import Mistake, Reader
from evalshift_ci.project.project import read_project
from evalshift_ci.results import Suite

CONFIG = {
    "prompts": [{"id": "p", "content": "Ticket: {q}"}],
    "defaults": {"source_model": "openai/gpt-4o-mini"},
}
SUITE = "- {inputs: {q: a}, expected: b}"


class Texts(dict):
    def read(self, path):
        content = self.get(path.as_posix())
        return content.encode() if isinstance(content, str) else content

    def real(self, path):
        return path


def _read_yaml(text, is_data):
    """The value comes from another process, as JSON."""
    return json.loads(json.dumps(yaml_reader.read(yaml, text, is_data), default=str))


def project_of(files=(), suite="s.yaml", **config):
    """Keyword arguments replace the config's keys."""
    usual = {"evalshift.yaml": json.dumps(CONFIG | config), "s.yaml": SUITE}
    reader = Reader(Texts(usual | dict(files)), _read_yaml)
    chosen = Suite(path=suite) if "." in suite else Suite(name=suite)
    return read_project(read_config("evalshift.yaml", reader), chosen, reader, Path(".evalshift"))


def mistakes_of(*arguments, **config):
    """Each as one line, with its fix."""
    try:
        project = project_of(*arguments, **config)
        found = [
            *project.mistakes,
            *mistakes.in_requests(project),
            *mistakes.in_checks(project, needs_pass_rate=False),
            *mistakes.unknown_keys(project.config),
        ]
    except Mistake as mistake:
        found = [mistake]
    return [f"{mistake.what}. {mistake.fix}" for mistake in found]
