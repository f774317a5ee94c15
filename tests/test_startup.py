"""The hooks that speed the start up change nothing that is sent or read, for any provider."""

import json
import os
import socket
import subprocess
import sys

import pytest

from dev import ROOT
from dev.plain_cli import plain_cli
from dev.stand_ins import projects
from dev.stand_ins.native_provider import GOOGLE_TOKEN, NativeProvider
from dev.stand_ins.projects import examples
from evalshift_ci.cli.process import Cli
from harness.environments import PIN, altered, installed
from harness.pull import prompt

MODELS = {
    "openai": ("openai/gpt-4o", "openai/gpt-4o-mini"),
    "responses": ("openai/responses/gpt-5", "openai/responses/gpt-5-mini"),
    "anthropic": ("anthropic/claude-sonnet-4-5", "anthropic/claude-haiku-4-5"),
    "gemini": ("gemini/gemini-2.5-pro", "gemini/gemini-2.5-flash"),
    "vertex": ("vertex_ai/gemini-2.5-pro", "vertex_ai/gemini-2.5-flash"),
    "bedrock": (
        "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0",
    ),
}
TOOL = {"name": "lookup", "description": "Finds an order", "input_schema": {"type": "object"}}
ROWS = [*examples(1), examples(1, "order")[0] | {"tools": [TOOL]}]
HEAVY = ("litellm", "openai", "scipy", "numpy", "sqlalchemy")


@pytest.fixture
def providers(tmp_path):
    """The server, and variables that send every call to it and anything else to a closed port."""
    with NativeProvider() as server, socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        key = subprocess.run(["openssl", "genrsa"], capture_output=True, text=True).stdout
        account = {"type": "service_account", "client_email": "a@example.com", "project_id": "p"}
        account |= {"private_key": key, "token_uri": f"{server.url}/token"}
        variables = {
            "HOME": str(tmp_path),
            "HTTPS_PROXY": f"http://127.0.0.1:{proxy.getsockname()[1]}",
            "EVALSHIFT_HOST": server.url,
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "AWS_BEDROCK_RUNTIME_ENDPOINT": server.url,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_REGION_NAME": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "VERTEXAI_API_BASE": f"{server.url}/vertex",
            "VERTEXAI_CREDENTIALS": json.dumps(account),
            "VERTEXAI_PROJECT": "p",
            "NO_GCE_CHECK": "true",
        }
        yield server, variables | server.variables()


def take_requests(server):
    sent = sorted((it.path, it.content) for it in server.requests if it.path != "/token")
    assert server.seen("/vertex")[0].headers["authorization"] == f"Bearer {GOOGLE_TOKEN}"
    server.requests.clear()
    return sent


def said(record):
    calls = [(it["tool_name"], it["arguments"]) for it in (record["trace"] or {}).get("calls", ())]
    fields = "text", "error", "finish_reason", "cost_usd", "input_tokens", "output_tokens"
    return {name: record[name] for name in fields} | {"calls": calls}


@pytest.mark.needs("openssl")
def test_the_engine_sends_and_reads_what_the_plain_cli_does(providers, tmp_path):
    (server, variables), environment = providers, installed(PIN, ["google-auth"])
    for name, (source, target) in MODELS.items():
        defaults = {"source_model": source, "target_model": target, "cache": False}
        projects.write_project(tmp_path / name, ROWS, defaults=defaults)
    commands = [(tmp_path / name, ["run", "--yes"]) for name in MODELS]
    subprocess.run(plain_cli(environment, commands), env=variables, check=True)
    plain_requests = take_requests(server)
    lines = (line for file in tmp_path.rglob("raw.jsonl") for line in file.read_text().splitlines())
    plain = {(it["model_id"], it["example_id"]): said(it) for it in map(json.loads, lines)}

    cli, ours = Cli(environment, variables), {}
    try:
        for model in (model for both in MODELS.values() for model in both):
            for row in ROWS:
                request = {"text": row["inputs"]["q"], "row": row, "max_tokens": 4096}
                reply = cli.call("ask", key="key", model=model, request=request)
                ours[model, row["id"]] = said(reply["record"])
    finally:
        cli.stop()
    assert ours == plain
    assert take_requests(server) == plain_requests
    answers = [it["text"] or it["calls"] for it in ours.values()]
    assert answers == ["Here is an ordinary, complete answer.", [("lookup", {"order": "A-1"})]] * 12


def test_a_job_that_calls_no_model_needs_neither_litellm_nor_scipy(job, pull, tmp_path):
    job.keep_responses()
    pull.edit(examples(8), {}, {"prompts": [prompt("answer {q}")]})
    first, _ = pull.run()
    job.cli_environment = altered(tmp_path / "light", forbidden=HEAVY)
    replayed, calls = pull.run()
    assert (replayed.outputs["verdict"], calls) == ("fail", [])
    assert replayed.results[0]["reason"] == first.results[0]["reason"]
    assert os.path.isfile(replayed.outputs["report_path"])


def test_a_replayed_migration_is_pushed_without_litellm(job, tmp_path):
    job.keep_responses()
    job.run()
    job.cli_environment = altered(tmp_path / "light", forbidden=["litellm", "scipy"])
    replayed, calls = job.paid()
    assert (replayed.outputs["verdict"], calls, len(job.hosted.bundles)) == ("pass", [], 2)


def test_every_postponed_name_is_there_when_it_is_asked_for():
    code = """
import importlib, pathlib, sys
sys.path.append(sys.argv[1])
from evalshift_ci.cli.startup import load_engine
load_engine(environment := sys.argv[2])
import openai
assert "openai.resources.chat" not in sys.modules and "openai.types.batch" not in sys.modules
for file in pathlib.Path(environment).glob("openai/[tr]*/**/__init__.py"):
    package = importlib.import_module(".".join(file.parent.relative_to(environment).parts))
    print(*(type(getattr(package, name)).__name__ for name in dir(package)))
"""
    command = [sys.executable, "-I", "-S", "-c", code, ROOT / "scripts", installed()]
    kinds = subprocess.check_output(command, text=True).split()
    assert len(kinds) > 1000
    assert "_Postponed" not in kinds
