"""One run of a command, and what each side gives it. No job is started."""

import asyncio
import json
import os
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from shutil import copytree

import pytest

from dev.stand_ins import github, hosted
from dev.stand_ins.repository import git
from evalshift_ci.compare import commands
from evalshift_ci.compare.application import Application, BaseApplication
from evalshift_ci.compare.commands import MAX_OUTPUT_BYTES, CommandFailed, run_command
from evalshift_ci.compare.named_paths import NamedPaths
from evalshift_ci.compare.tree import read_tree
from evalshift_ci.errors import Cancelled
from evalshift_ci.job.environment import for_commands
from evalshift_ci.job.event import read_context
from evalshift_ci.job.git import Git
from evalshift_ci.job.inputs import read_inputs
from evalshift_ci.project.prompts import Command
from harness.applications import has_ended, write_files
from harness.job import wait_until

PATH = {"PATH": os.environ["PATH"]}
LISTENS = f'"{sys.executable}" -S -m http.server --bind 127.0.0.1 "$PORT"'


@pytest.fixture
def run(tmp_path):
    def run(line, given="", seconds=120):
        return asyncio.run(run_command("it", line, given, tmp_path, PATH, seconds))

    return run


@pytest.mark.parametrize(
    ("line", "given", "answer"),
    [
        ("cat", "größe 日本語 🎒", "größe 日本語 🎒"),
        ("cat /dev/stdin; echo log >&2", " a\n\nb \n", " a\n\nb "),
        (r"printf '\xef\xbb\xbfa\r\nb\xff\r\n'", "", "a\nb\ufffd"),
        ("echo unread", "x" * 1_000_000, "unread"),
        ("cat", "x" * MAX_OUTPUT_BYTES, "x" * MAX_OUTPUT_BYTES),
        (f"head -c {2 * MAX_OUTPUT_BYTES} /dev/zero >&2; echo chatty", "", "chatty"),
        ("[[ -n $BASH_VERSION ]] && echo bash", "", "bash"),
    ],
    ids=["utf-8", "spaces", "windows", "unread-input", "at-the-limit", "long-log", "bash"],
)
def test_what_it_prints_is_the_answer(run, line, given, answer):
    assert run(line, given) == answer


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("echo half; echo why >&2; exit 3", "it exited with status 3\nwhy"),
        ("false | cat; echo answer", "it exited with status 1"),
        ("kill -KILL $$", "it was ended by signal 9"),
        ("echo; echo why >&2", "it printed nothing\nwhy"),
        ("echo why >&2; yes", "it printed more than 10 MB\nwhy"),
        ("printf %01000d 7 >&2; exit 1", f"it exited with status 1\n{7:0400}"),
        ("echo \0", "it could not be started\nembedded null byte"),
    ],
    ids=["status", "pipeline", "signal", "silent", "endless", "long-log", "unstartable"],
)
def test_a_fault_says_what_happened_with_the_end_of_stderr(run, line, error):
    with pytest.raises(CommandFailed) as failed:
        run(line)
    assert str(failed.value) == error


def test_a_timeout_ends_its_children_even_if_they_ignore_a_request_to_stop(run, tmp_path):
    with pytest.raises(CommandFailed, match=r"^it took longer than its timeout of 2 s$"):
        run("trap '' TERM; sleep 600 & echo $! > child; wait", seconds=2)
    assert has_ended((tmp_path / "child").read_text())


def test_a_child_that_outlives_the_command_is_ended_and_not_waited_for(run):
    assert has_ended(run("sleep 600 & echo $!"))


def test_a_command_that_was_starting_at_a_cancel_is_ended_too(run, tmp_path, monkeypatch):
    def cancel(*_, **__):
        wait_until((tmp_path / "started").exists)
        raise Cancelled

    monkeypatch.setattr(commands, "Thread", cancel)
    with pytest.raises(Cancelled):
        run("sleep 600 & echo $! > child; touch started; wait")
    commands.end_all()
    assert has_ended((tmp_path / "child").read_text())


@pytest.fixture
def sides(tmp_path, monkeypatch):
    """Asks the base, whose files are in `base`, and then the workspace."""
    workspace = tmp_path / "work space"
    workspace.mkdir()
    monkeypatch.chdir(workspace)

    def ask_both(run, folder="", variables=PATH, serve="", base_setup="", seconds=120):
        async def ask(side):
            command = Command(run, serve, base_setup, seconds)
            asks = await asyncio.gather(*(side.prepare(command, Path(folder)) for _ in range(2)))
            return await asks[1]({})

        copy = partial(copytree, tmp_path / "base")
        with ExitStack() as afterwards:
            shared = workspace, variables, afterwards
            both = BaseApplication(*shared, tmp_path / "job", copy), Application(*shared)
            return [asyncio.run(ask(side)) for side in both]

    (tmp_path / "base").mkdir()
    return ask_both


@pytest.mark.parametrize("is_editable", [False, True], ids=["copied", "editable"])
@pytest.mark.parametrize(
    ("project", "layout", "config"),
    [("", "", ""), ("", "src", "evals"), ("api", "src", "api/evals"), ("back end", "", "evals")],
    ids=["flat", "src", "around-the-config", "beside-the-config"],
)
def test_each_side_runs_its_own_code_though_the_job_installed_one(
    sides, tmp_path, project, layout, config, is_editable
):
    """The installed files are those that pip writes, as a real build takes seconds."""
    for root, word in ((tmp_path / "base", "base"), (Path.cwd(), "head")):
        write_files(root / project / layout, {"shop/__init__.py": f"print('{word}')"})
        write_files(root / project, {"pyproject.toml": ""})
        write_files(root / config, {"bin/ask.py": "import shop"})
    venv, source = tmp_path / "venv", Path.cwd() / project
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": venv}))
    note = json.dumps({"url": source.as_uri(), "dir_info": {"editable": is_editable}})
    code = {"shop.pth": str(source / layout)} if is_editable else {"shop/__init__.py": "print(0)"}
    write_files(site, code if project == "api" else code | {"a.dist-info/direct_url.json": note})
    variables = {"PATH": f"{venv}/bin{os.pathsep}{PATH['PATH']}"}
    assert sides("python bin/ask.py", config, variables) == ["base", "head"]


def test_a_variable_leads_the_base_into_its_copy_except_for_an_installed_program(sides, tmp_path):
    workspace = Path.cwd()
    write_files(tmp_path / "base", {"bin/tool": "echo base", "data": "old"})
    write_files(workspace, {"bin/tool": "echo head", "data": "new", ".venv/built": "echo built"})
    variables = {
        "PATH": os.pathsep.join([f"{workspace}/bin", f"{workspace}/.venv", PATH["PATH"]]),
        "GITHUB_WORKSPACE": str(workspace),
        "DATABASE": f"sqlite:///{workspace}/data",
    }
    answers = sides('tool; built; cat "$GITHUB_WORKSPACE/data"; echo "$DATABASE"', "", variables)
    assert [answer.splitlines() for answer in answers] == [
        ["base", "built", "old", f"sqlite:///{tmp_path}/job/copy/work space/data"],
        ["head", "built", "new", variables["DATABASE"]],
    ]


def test_the_base_gets_its_own_copy_of_untracked_data_that_a_variable_names(tmp_path):
    workspace, copy = tmp_path / "workspace", tmp_path / "copy"
    write_files(workspace, {"data/.gitkeep": "", "rules": "added by the pull request"})
    git(workspace, "init", "--quiet")
    git(workspace, "add", ".")
    write_files(
        workspace, dict.fromkeys(["data/index", "blob", "env/pyvenv.cfg", "env/lib/a"], "a")
    )
    os.mkfifo(workspace / "data/pipe")
    (workspace / "data/link").symlink_to("../blob")
    named = {"DATA": "data", "RULES": "rules", "LOG": "later/log", "LIB": "env/lib", "ROOT": ""}
    variables = PATH | {name: f"{workspace}/{path}" for name, path in named.items()}
    paths = NamedPaths(workspace, copy, variables)
    paths.copy_data()
    copied = {str(it.relative_to(copy)): it.read_text() for it in copy.rglob("*") if it.is_file()}
    assert copied == {"data/index": "a\n", "data/link": "a\n"}
    moved = {name: str(copy / path) for name, path in named.items() if name != "LIB"}
    assert paths.for_the_base() == variables | moved


def test_a_package_that_is_called_src_hides_none_of_pythons_modules(sides, tmp_path):
    for root in (tmp_path / "base", Path.cwd()):
        write_files(root, {"src/__init__.py": "", "src/json.py": "print('ours')"})
    assert sides(f'"{sys.executable}" -c "import json; print(json.dumps(1))"') == ["1", "1"]


def test_a_stray_init_file_keeps_src_on_the_path(sides, tmp_path):
    for root, word in ((tmp_path / "base", "base"), (Path.cwd(), "head")):
        write_files(root, {"src/__init__.py": "", "src/shop.py": f"print('{word}')"})
    assert sides(f'"{sys.executable}" -c "import shop"') == ["base", "head"]


def test_an_editable_install_is_followed_to_a_folder_of_any_name(sides, tmp_path):
    for root, word in ((tmp_path / "base", "base"), (Path.cwd(), "head")):
        write_files(root, {"lib/shop.py": f"print('{word}')"})
    write_files(
        tmp_path / "env", {"lib/python3/site-packages/a.pth": f"{Path.cwd()}/lib", "bin/a": ""}
    )
    variables = {"PATH": f"{tmp_path}/env/bin{os.pathsep}{PATH['PATH']}"}
    assert sides(f'"{sys.executable}" -c "import shop"', "", variables) == ["base", "head"]


def test_base_setup_runs_once_in_the_copy_alone_and_may_print_any_amount(sides):
    setup = f"head -c {2 * MAX_OUTPUT_BYTES} /dev/zero; sleep 600 & echo once >> built # why"
    assert sides("cat built || echo none", base_setup=setup) == ["once", "none"]


def test_each_side_has_one_service_on_its_own_port_which_is_asked_to_stop(sides, tmp_path):
    serve = f"trap 'echo $PORT >> \"{tmp_path}/stopped\"' TERM; {LISTENS} & wait"
    ports = sides('exec 3<> "/dev/tcp/127.0.0.1/$PORT"; echo $PORT', serve=serve)
    assert ports[0] != ports[1]
    assert max(map(int, ports)) < 32768, "from there on, another socket may be given the port"
    assert sorted((tmp_path / "stopped").read_text().split()) == sorted(ports)


def test_a_service_that_goes_into_the_background_is_used_and_ended(sides):
    process_ids = sides("cat pid", serve=f"bash -c 'echo $$ > pid; exec {LISTENS}' &")
    assert list(map(has_ended, process_ids)) == [True, True]


@pytest.mark.parametrize(
    ("entry", "error"),
    [
        ({"base_setup": "echo ERR; false && true"}, "base_setup exited with status 1\nERR"),
        ({"serve": "echo in use; exit 2"}, "the service exited with status 2\nin use"),
        (
            {"serve": "sleep 600", "seconds": 0.2},
            "the service did not answer on $PORT within 0.2 s",
        ),
        (
            {
                "serve": f"echo $$ > pid; trap 'echo no memory; exit 7' USR1; {LISTENS} >&- & wait",
                "run": "kill -USR1 $(<pid); while kill -0 $(<pid); do :; done; sleep 1; false",
            },
            "the service exited with status 7\nno memory",
        ),
    ],
    ids=["base_setup", "at-start", "deaf", "later"],
)
def test_a_side_that_cannot_answer_says_which_part_failed(sides, entry, error):
    with pytest.raises(CommandFailed) as failed:
        sides(**{"run": "echo answer"} | entry)
    assert str(failed.value) == error


@pytest.mark.parametrize(
    ("name", "value", "given"),
    [
        ("DATABASE_URL", "postgres://db", "postgres://db"),
        ("GH_TOKEN", "a personal one", None),
        ("ACTIONS_RUNTIME_TOKEN", "the runner's", None),
        ("INPUT_NAME", "nightly", None),
        ("GITHUB_ENV", "/env", None),
        ("GITHUB_PATH", "/path", None),
        ("UNDER_ANOTHER_NAME", github.TOKEN, None),
        ("EVALSHIFT_API_KEY", hosted.TOKEN, None),
        ("GITHUB_API_KEY", github.TOKEN, github.TOKEN),  # for GitHub's own models
        ("PYTHONIOENCODING", "cp1252", "utf-8"),
    ],
)
def test_the_environment_is_the_jobs_without_what_is_ours(tmp_path, name, value, given):
    variables = {"RUNNER_TEMP": str(tmp_path), "INPUT_GITHUB_TOKEN": github.TOKEN, name: value}
    context = read_context(variables, read_inputs(variables))
    assert for_commands(context, hosted.TOKEN).get(name) == given


@pytest.mark.parametrize(("jobs_own", "given"), [("/cuda", "/cuda"), ("", None)])
def test_the_libraries_of_the_actions_python_are_not_passed_on(tmp_path, jobs_own, given):
    variables = {"RUNNER_TEMP": str(tmp_path), "LD_LIBRARY_PATH": f"/python/lib:{jobs_own}"}
    variables["EVALSHIFT_ACTION_JOB_LIBRARIES"] = jobs_own
    context = read_context(variables, read_inputs(variables))
    assert for_commands(context, "").get("LD_LIBRARY_PATH") == given


@pytest.mark.parametrize(
    ("edit", "is_same"),
    [
        ("touch app; echo 1 > ignored", True),
        ("mkdir -p .evalshift/runs __pycache__; touch .evalshift/runs/a __pycache__/a", True),
        ("echo 2 > app", False),
        ("echo 2 > app; git add app", False),
        ("echo 2 > untracked", False),
        ("rm app", False),
        ("chmod -x app", False),
        ("ln -sfn .. link", False),
    ],
)
def test_a_tree_keeps_its_name_until_a_file_changes(tmp_path, edit, is_same):
    write_files(tmp_path, {"app": "1", ".gitignore": "ignored"})
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "--quiet", "--message", "Start")
    write_files(tmp_path, {"untracked": "1"})
    (tmp_path / "link").symlink_to(".")
    before = read_tree(Git(tmp_path, PATH), None)
    subprocess.run(["bash", "-ec", edit], cwd=tmp_path, env=PATH, check=True)
    assert (read_tree(Git(tmp_path, PATH), None) == before) is is_same
