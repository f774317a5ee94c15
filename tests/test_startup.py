"""The hooks that speed the CLI up change nothing that it sends or writes, for any provider."""

import fcntl
import json
import re
import shutil
import socket
import subprocess
import sys

import pytest

from dev import ROOT
from dev.stand_ins import projects
from dev.stand_ins.provider import Provider, refusal
from dev.stand_ins.server import Reply
from dev.stand_ins.world import machine_environment
from evalshift_ci.cli import install
from harness.environments import OLDER_PINS, PIN, installed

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
HOOKED = "from evalshift_ci.cli.startup import load_cli; cli = load_cli(environment)"
PLAIN = "site.addsitedir(environment); from evalshift_cli.cli.main import app as cli"
PRELUDE = (
    "import os, site, sys\n_, scripts, environment, *rest = sys.argv; sys.path.append(scripts)"
)
RUN_EACH = """
for folder in rest:
    os.chdir(folder)
    sys.argv = ["evalshift", "all", "--yes", "--no-insights"]
    try:
        cli()
    except SystemExit as stop:
        assert not stop.code, folder
"""
TOOL = {"name": "lookup", "description": "Finds an order", "input_schema": {"type": "object"}}


class Providers(Provider):
    """Also speaks the Responses API, and Anthropic's, Google's and Bedrock's formats."""

    def answer(self, request):
        if b"DENY" in request.content:
            return refusal("not this one", 401)  # the one error that is not retried
        if request.path.endswith("/chat/completions"):
            return super().answer(request)
        if request.path == "/token":
            return Reply({"access_token": "from-google-auth", "expires_in": 3600})
        if request.path.endswith("/embeddings"):
            vector = {"index": 0, "embedding": [1.0, len(str(request.json["input"]))]}
            return Reply({"data": [vector], "usage": {"prompt_tokens": 4, "total_tokens": 4}})
        text, tool, order = "A whole answer.", b"lookup" in request.content, {"order": "A-1"}
        if request.path.endswith("/responses"):
            said = {"type": "message", "role": "assistant", "status": "completed"}
            said["content"] = [{"type": "output_text", "text": text, "annotations": []}]
            call = {"type": "function_call", "call_id": "1", "name": "lookup"}
            call["arguments"] = json.dumps(order)
            reply = {"id": "r", "created_at": 1, "model": request.json["model"]}
            reply["usage"] = {"input_tokens": 40, "output_tokens": 10, "total_tokens": 50}
            output = [{"id": "1", **(call if tool else said)}]
            return Reply(reply | {"status": "completed", "output": output})
        if request.path.endswith("/messages"):
            call = {"type": "tool_use", "id": "1", "name": "lookup", "input": order}
            content = [call if tool else {"type": "text", "text": text}]
            usage = {"input_tokens": 40, "output_tokens": 10}
            message = {"content": content, "model": request.json["model"], "usage": usage}
            return Reply(message | {"stop_reason": "end_turn"})
        if request.path.endswith("/converse"):
            call = {"toolUse": {"toolUseId": "1", "name": "lookup", "input": order}}
            message = {"role": "assistant", "content": [call if tool else {"text": text}]}
            usage = {"inputTokens": 40, "outputTokens": 10, "totalTokens": 50}
            return Reply({"output": {"message": message}, "stopReason": "end_turn", "usage": usage})
        part = {"functionCall": {"name": "lookup", "args": order}} if tool else {"text": text}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": 40, "candidatesTokenCount": 10, "totalTokenCount": 50}
        return Reply({"candidates": [candidate], "usageMetadata": usage})


def python(environment, code, *arguments, variables=None):
    command = [sys.executable, "-I", "-S", "-c", f"{PRELUDE}\n{code}", ROOT / "scripts"]
    variables = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", **(variables or {})}
    done = subprocess.run(
        [*command, environment, *arguments], env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def with_google_auth():
    extras = ["google-auth"]
    directory = installed().with_name(install.identity(PIN, extras))
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not install.is_complete(directory, PIN, extras):
            shutil.rmtree(directory, ignore_errors=True)
            command = [sys.executable, ROOT / "scripts/dev", "install_cli", directory, PIN, *extras]
            subprocess.run(command, check=True, env=machine_environment())
    return directory


@pytest.fixture
def providers():
    """The server, and variables that send every call to it and anything else to a closed port."""
    with Providers() as server, socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        key = subprocess.run(["openssl", "genrsa"], capture_output=True, text=True).stdout
        account = {"type": "service_account", "client_email": "a@example.com", "project_id": "p"}
        account |= {"private_key": key, "token_uri": f"{server.url}/token"}
        variables = {
            "HTTPS_PROXY": f"http://127.0.0.1:{proxy.getsockname()[1]}",
            "EVALSHIFT_HOST": server.url,
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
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
        for name in ("OPENAI", "ANTHROPIC", "GEMINI"):
            variables |= {f"{name}_API_BASE": server.url, f"{name}_API_KEY": "dummy"}
        yield server, variables


def write_projects(folder):
    rows = [*projects.examples(2), projects.examples(1, "order")[0] | {"tools": [TOOL]}]
    for name, (source, target) in MODELS.items():
        defaults = {"source_model": source, "target_model": target, "cache": False}
        defaults["concurrency"] = 1  # the order of calls shows in the last digit of their sum
        projects.write_project(folder / name, rows, defaults=defaults, migration_policy=None)
    # Differences for the statistics, a failed call, and the evaluators that call models.
    rows = projects.examples(6) + projects.examples(3, "SHORT") + projects.examples(1, "DENY")
    judge = {"criterion_name": "tone", "criterion_prompt": "?", "judge_model": "openai/gpt-4.1"}
    evaluators = {
        "structural": [{"type": "length", "min_chars": 5}],
        "llm_judge": [judge],
        "semantic": {"embedding_model": "openai/text-embedding-3-small"},
    }
    defaults = projects.MODELS | {"concurrency": 1, "cache": False}
    projects.write_project(
        folder / "scored", rows, defaults=defaults, evaluators=evaluators, migration_policy=None
    )
    return sorted(folder.iterdir())


def run_files(project):
    """Each file's sorted lines, less what differs between any two runs."""
    (run,) = (project / ".evalshift" / "runs").iterdir()
    varying = rf'{run.name}|\d{{4}}-\d\d-\d\dT[\d:.]+|latency\w*": ?[-\d.e]+|call_[0-9a-f]{{8,}}'
    varying += r'|target_was_a": ?\w+'  # the judge's coin
    return {
        file.name: sorted(re.sub(varying, "", file.read_text("utf-8")).splitlines())
        for file in run.glob("*.json*")
    }


@pytest.mark.needs("openssl")
def test_run_files_are_the_same_with_and_without_the_hooks(with_google_auth, providers, tmp_path):
    server, variables = providers
    files, sent = {}, {}
    for load in (PLAIN, HOOKED):
        shutil.rmtree(tmp_path)
        folders = write_projects(tmp_path)
        home = {"HOME": str(tmp_path)}
        python(with_google_auth, load + RUN_EACH, *folders, variables=variables | home)
        files[load] = {folder.name: run_files(folder) for folder in folders}
        # The judge is shown the two answers in a random order.
        asked = (r for r in server.requests if r.path != "/token" and b"winner" not in r.content)
        sent[load] = sorted((request.path, request.content) for request in asked)
        assert server.seen("/vertex")[0].headers["authorization"] == "Bearer from-google-auth"
        server.requests.clear()
    assert files[HOOKED] == files[PLAIN]
    assert sent[HOOKED] == sent[PLAIN]
    assert "wilcoxon" in "".join(files[HOOKED]["scored"]["analysis.json"])
    for name in MODELS:
        calls = files[HOOKED][name]["raw.jsonl"]
        assert ['"error":null' in call for call in calls] == [True] * 6, calls
        assert sum("A-1" in call for call in calls) == 2


def test_the_locked_release_starts_without_scipy_and_outlives_its_second_process():
    code = f"""{HOOKED}
print([name for name in ("scipy", "sqlalchemy", "openai.resources.admin") if name in sys.modules])
stats = sys.modules["evalshift_cli.analysis.statistics"].stats
elsewhere = stats.ttest_1samp([1, 2, 4], 0.0).pvalue
print("scipy" in sys.modules)
stats._process.kill()
stats._process.wait()
print(stats.ttest_1samp([1, 2, 4], 0.0).pvalue == elsewhere)
"""
    assert python(installed(), code).splitlines() == ["[]", "False", "True"]


def test_every_postponed_name_is_there_when_it_is_asked_for():
    code = f"""{HOOKED}
import importlib, pathlib
for file in pathlib.Path(environment).glob("openai/[tr]*/**/__init__.py"):
    package = importlib.import_module(".".join(file.parent.relative_to(environment).parts))
    print(*(type(getattr(package, name)).__name__ for name in dir(package)))
"""
    kinds = python(installed(), code).split()
    assert len(kinds) > 1000
    assert "_Postponed" not in kinds


def test_another_release_is_not_hooked():
    code = f"{HOOKED}\nprint(type(cli).__name__, 'sqlalchemy' in sys.modules)"
    assert python(installed(OLDER_PINS[-1]), code) == "Typer True\n"
