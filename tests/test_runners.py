"""Runners that differ from GitHub's Ubuntu image: containers, other Pythons, Windows."""

import re
import shutil
import socket
import subprocess
import sys
import sysconfig

import pytest

from dev import ROOT
from evalshift_ci.cli import install
from evalshift_ci.errors import Stop
from evalshift_ci.job.manifest import read_manifest
from harness.environments import PIN, installed

DOES_NOT_START = "echo 'GLIBC_2.38 not found' >&2; exit 1"


def python_of(version):
    """A real Python that claims this version to the launcher's probe."""
    claim = f"import sys; sys.version_info = {version}"
    probe = f'exec "{sys.executable}" -I -S -c "{claim}; $4"'
    return f'[ "$3" != -c ] || {probe}\necho "ran $0 with ${{LD_LIBRARY_PATH-nothing}}"'


@pytest.fixture
def launch(tmp_path):
    def run(set_up, own, step="prepare", **variables):
        programs = {tmp_path / "set-up/bin/python": set_up, tmp_path / "own/python3": own}
        for program, script in programs.items():
            program.parent.mkdir(parents=True, exist_ok=True)
            if script:
                program.write_text(f"#!/bin/sh\n{script}\n")
                program.chmod(0o755)
        variables |= {"PATH": str(tmp_path / "own"), "GITHUB_ACTION_PATH": str(ROOT)}
        variables["EVALSHIFT_ACTION_PYTHON"] = str(tmp_path / "set-up/bin/python")
        source = f'source "$GITHUB_ACTION_PATH/scripts/launch.sh" {step}'
        command = [shutil.which("bash"), "--norc", "-eo", "pipefail", "-c", source]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        return done.returncode, done.stdout.replace(f"{tmp_path}/", "").splitlines()[-1]

    return run


def test_the_jobs_own_libraries_are_kept_for_its_commands(launch):
    python = python_of((3, 14)).replace("{LD_LIBRARY_PATH-", "{EVALSHIFT_ACTION_JOB_LIBRARIES-")
    assert launch(python, None, LD_LIBRARY_PATH="/cuda") == (0, "ran set-up/bin/python with /cuda")


def test_the_python_that_was_set_up_comes_first_with_its_libraries(launch):
    ran = launch(python_of((3, 14)), python_of((3, 14)))
    assert ran == (0, "ran set-up/bin/python with set-up/lib")


@pytest.mark.parametrize("set_up", [DOES_NOT_START, None], ids=["other-libc", "not-mounted"])
def test_a_container_runs_its_own_python_without_the_hosts_libraries(launch, set_up):
    assert launch(set_up, python_of((3, 14))) == (0, "ran own/python3 with nothing")


@pytest.mark.parametrize("own", [python_of((3, 13)), None], ids=["too-old", "none"])
def test_a_container_with_no_usable_python_is_told_what_its_image_needs(launch, own):
    code, said = launch(DOES_NOT_START, own)
    assert code == 1
    assert re.match(r"::error .*does not start here.* no python3 of 3\.14 .*image", said)


def test_a_python_version_that_is_too_old_is_replaced_only_to_report_it(launch):
    pythons = python_of((3, 13)), python_of((3, 14))
    code, said = launch(*pythons)
    assert (code, said.endswith("check 'python-version'")) == (1, True)
    assert launch(*pythons, "abandon") == (0, "ran own/python3 with nothing")


@pytest.mark.parametrize(
    ("owner", "name", "value", "reason"),
    [
        (sys, "version_info", (3, 15, 0), r"on Python 3\.15: it needs CPython 3\.14"),
        (sys.implementation, "name", "pypy", "on pypy"),
        (sysconfig, "get_config_var", {"Py_GIL_DISABLED": 1}.get, "free-threaded"),
        (sysconfig, "get_platform", lambda: "win-arm64", "Windows on ARM"),
    ],
)
def test_a_python_that_cannot_install_the_lock_stops_at_once(
    monkeypatch, owner, name, value, reason
):
    install.check_python(PIN)
    monkeypatch.setattr(owner, name, value)
    install.check_python("99.0.0")
    with pytest.raises(Stop, match=reason):
        install.check_python(PIN)


def test_every_file_names_the_python_that_the_lock_needs():
    python = ".".join(map(str, install.NEWEST_PYTHON))
    assert (ROOT / ".python-version").read_text() == f"{python}\n"
    assert read_manifest()["inputs"]["python-version"]["default"] == python
    assert f'requires-python = ">={python},' in (ROOT / "pyproject.toml").read_text()
    assert f"< {install.NEWEST_PYTHON}" in (ROOT / "scripts/launch.sh").read_text()


def test_no_locked_package_rules_out_the_newest_python():
    metadata = "".join(path.read_text("utf-8") for path in installed().glob("*-info/METADATA"))
    ceilings = re.findall(r"^Requires-Python:.*< ?(\d+)\.(\d+)", metadata, re.MULTILINE)
    assert "Requires-Python:" in metadata
    assert [c for c in ceilings if tuple(map(int, c)) <= install.NEWEST_PYTHON] == []


@pytest.mark.parametrize("repaired", [False, True])
def test_tokenizer_files_with_windows_line_ends_need_no_download_once_repaired(tmp_path, repaired):
    for original in installed().glob(install.TOKENIZER_FILES):
        copy = tmp_path / original.relative_to(installed())
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(original.read_bytes().replace(b"\n", b"\r\n"))
    if repaired:
        install.repair_tokenizers(tmp_path)
    files = sorted(copy.parent.iterdir())
    count = "import tiktoken; print(tiktoken.get_encoding('cl100k_base').encode('Hello world'))"
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # and never listens, so it refuses everything
        variables = {"PYTHONPATH": str(installed()), "TIKTOKEN_CACHE_DIR": str(copy.parent)}
        variables["HTTPS_PROXY"] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        command = [sys.executable, "-P", "-S", "-c", count]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.stdout == ("[9906, 1917]\n" if repaired else "")
    assert ("ProxyError" not in done.stderr) is repaired
    assert (sorted(copy.parent.iterdir()) == files) is repaired
