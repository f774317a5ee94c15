import base64
import hashlib
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from dev.stand_ins.server import Reply, Server
from evalshift_ci.cli import install, uv
from evalshift_ci.cli.process import Cli
from evalshift_ci.errors import ActionError, Stop
from harness.environments import OLDER_PINS, PIN, installed
from harness.wheels import wheel


def versions(directory):
    return {path.name.removesuffix(".dist-info") for path in directory.glob("*.dist-info")}


@pytest.mark.parametrize("version", OLDER_PINS)
def test_an_older_pin_reuses_the_locked_dependencies(version):
    own = versions(installed(version)) - versions(installed())
    assert {name for name in own if not name.startswith("hf_xet-")} == {f"evalshift-{version}"}


def test_the_trimmed_environment_still_has_the_aws_services_that_models_need():
    services = ["bedrock", "bedrock-runtime", "sagemaker-runtime", "s3", "sts", "sso", "sso-oidc"]
    build = (
        "import sys; sys.path.append(sys.argv[1]); import boto3\n"
        "session = boto3.Session('key', 'secret', region_name='us-east-1')\n"
        "for name in sys.argv[2:]: session.client(name, endpoint_url='http://127.0.0.1:9')\n"
        "print(*session.get_available_services())"
    )
    command = [sys.executable, "-I", "-S", "-B", "-c", build, installed(), *services, "signin"]
    kept = subprocess.check_output(command, text=True, env={"AWS_EC2_METADATA_DISABLED": "true"})
    assert "ec2" not in kept.split()


@pytest.fixture(scope="session")
def uv_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uv")
    download = ["download", "--quiet", "--require-hashes", "-r", uv.LOCKS / "uv.txt", "-d", folder]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    (path,) = folder.iterdir()
    return path.name, path.read_bytes()


class Mirror(Server):
    def __init__(self, files):
        super().__init__()
        self.files = dict(files)

    def answer(self, request):
        name = request.path.strip("/").split("/")[-1]
        if name in self.files:
            return Reply(self.files[name])
        links = [
            f'<a href="/{file}">{file}</a>' for file in self.files if file.startswith(f"{name}-")
        ]
        return Reply("".join(links).encode(), 200 if links else 404, {"Content-Type": "text/html"})


@pytest.fixture
def mirror(uv_wheel, tmp_path, monkeypatch):
    """An index of tiny releases, named only in pip.conf, with a lock to match."""
    locked = [wheel("evalshift", "9.0.0", "part"), wheel("part", "1.0")]
    others = [wheel("evalshift", "8.0.0", "part"), wheel("evalshift", "7.0.0", "part>1")]
    others += [wheel("addon", "1.0", "part"), wheel("addon", "2.0", "part>1")]
    others += [("unbuilt-1.0.tar.gz", b"")]
    lock = tmp_path / "cli.txt"
    lock.write_text(
        "".join(
            f"{'=='.join(name.split('-')[:2])} \\\n"
            f"    --hash=sha256:{hashlib.sha256(data).hexdigest()}\n"
            for name, data in locked
        )
    )
    for module in (install, uv):
        monkeypatch.setattr(module, "CLI_LOCK", lock)
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    with Mirror([uv_wheel, *locked, *others, wheel("part", "2.0")]) as server:
        settings = f"[global]\nindex-url = {server.url}/simple\nextra-index-url =\nfind-links =\n"
        (tmp_path / "pip.conf").write_text(settings)
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        monkeypatch.setenv("UV_NO_VERIFY_HASHES", "1")
        monkeypatch.setenv("PIP_REQUIRE_VIRTUALENV", "1")
        yield server


@pytest.fixture(scope="session")
def uv_program(uv_wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    (folder / uv_wheel[0]).write_bytes(uv_wheel[1])
    return uv._unpack_uv(folder)


@pytest.fixture
def index(mirror, uv_program, monkeypatch):
    """The mirror, for tests of what uv is told to install. Fetching uv is most of an install."""

    def fetch_uv(folder, _):
        folder.mkdir()
        variables = {"UV_DEFAULT_INDEX": f"{mirror.url}/simple", "UV_PYTHON": sys.executable}
        return uv.Uv(uv_program, folder, variables | {"UV_CACHE_DIR": str(folder / "cache")}, ())

    monkeypatch.setattr(install, "fetch_uv", fetch_uv)
    return mirror


@pytest.mark.parametrize(
    ("version", "part", "says_so"),
    [("9.0.0", "1.0", False), ("8.0.0", "1.0", False), ("7.0.0", "2.0", True)],
)
def test_the_index_serves_the_lock_or_else_a_resolution_of_its_own(
    index, tmp_path, capsys, version, part, says_so
):
    install.install(tmp_path / "a cli", version, os.environ)
    assert versions(tmp_path / "a cli") == {f"evalshift-{version}", f"part-{part}"}
    assert ("resolved its own" in capsys.readouterr().out) is says_so


@pytest.mark.parametrize(
    ("file", "version"), [("part-1.0", "9.0.0"), ("part-1.0", "8.0.0"), ("uv-", "9.0.0")]
)
def test_a_file_that_is_not_the_locked_one_is_refused(mirror, tmp_path, file, version):
    (name,) = (name for name in mirror.files if name.startswith(file))
    mirror.files[name] = wheel("part", "1.0", "evalshift; python_version < '3'")[1]
    with pytest.raises(ActionError) as raised:
        install.install(tmp_path / "cli", version, os.environ)
    assert "hash" in raised.value.evidence.lower()


def test_a_version_that_does_not_exist_is_named(index, tmp_path):
    with pytest.raises(ActionError, match=r"has no evalshift==6\.0\.0"):
        install.install(tmp_path / "cli", "6.0.0", os.environ)


@pytest.mark.parametrize(
    ("version", "fitting"),
    [("9.0.0", "1.0"), ("8.0.0", "1.0"), ("7.0.0", "2.0")],
)
def test_extra_packages_fit_around_the_clis_own(index, tmp_path, version, fitting):
    install.install(tmp_path / "cli", version, os.environ, ["addon"])
    expected = {f"evalshift-{version}", f"part-{fitting}", f"addon-{fitting}"}
    assert versions(tmp_path / "cli") == expected


@pytest.mark.parametrize("extra", ["addon>=2", "evalshift==8.0.0", "unbuilt"])
def test_an_extra_package_cannot_move_the_lock_or_be_built(index, tmp_path, extra):
    with pytest.raises(ActionError, match="'extra-packages' has no wheels that fit"):
        install.install(tmp_path / "cli", "9.0.0", os.environ, [extra])
    assert not index.seen(r"\.tar\.gz")


@pytest.mark.parametrize(
    "extra",
    [
        "-e",
        "--index-url=x",
        ".",
        "./a",
        "a/b",
        "C:\\a",
        "a-1-py3-none-any.whl",
        "a.tar.gz",
        "",
        "a @ https://user:secret@127.0.0.1/a",
        "git+https://127.0.0.1/a",
        "a\n--pre",
        "a b",
        "a=1",
    ],
)
def test_an_extra_package_is_no_option_path_or_url(extra):
    with pytest.raises(Stop, match=r"^entry 4 of 'extra-packages' is not the name of a package$"):
        install.check_extras(["google-auth", "a.b[c,d]>=1.2,<2", "a == 1.*", extra])


def test_extra_packages_name_an_environment_in_any_order(tmp_path):
    install.mark_complete(tmp_path, PIN, ["a", "b"])
    assert install.is_complete(tmp_path, PIN, ["b", "a"])
    assert not install.is_complete(tmp_path, PIN, ["a"])
    assert install.identity(PIN, ["a"]) != install.identity(PIN)


def test_a_quiet_pip_with_its_index_under_install_still_uses_the_mirror(
    mirror, tmp_path, monkeypatch
):
    with Mirror([]) as other:
        settings = (tmp_path / "pip.conf").read_text().replace(mirror.url, other.url)
        settings += f"quiet = 1\n[install]\nindex-url = {mirror.url}/simple\n"
        (tmp_path / "pip.conf").write_text(settings)
        monkeypatch.setenv("PIP_QUIET", "1")
        install.install(tmp_path / "cli", "9.0.0", os.environ)
    assert mirror.seen("/simple/uv/")
    assert mirror.seen("/simple/part/")
    assert other.requests == []


def test_pips_keyring_signs_in_to_the_mirror(mirror, tmp_path, monkeypatch):
    as_json = """echo '{"username": "user", "password": "word"}'"""
    script = f'#!/bin/sh\ncase "$*" in *json*) {as_json};; *) echo word;; esac\n'
    (tmp_path / "keyring").write_text(script)
    (tmp_path / "keyring").chmod(0o755)
    signed_in = f"Basic {base64.b64encode(b'user:word').decode()}"
    mirror.override(
        "/simple/",
        lambda r: None if r.headers.get("authorization") == signed_in else Reply({}, 401),
    )
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", "subprocess")
    monkeypatch.setenv("PIP_INDEX_URL", f"{mirror.url.replace('//', '//user@')}/simple")
    install.install(tmp_path / "cli", "9.0.0", os.environ)
    assert "part-1.0" in versions(tmp_path / "cli")


def test_tokenizer_files_from_a_windows_wheel_get_their_line_ends_back(index, tmp_path):
    file = f"litellm/litellm_core_utils/tokenizers/{'9b' * 20}"
    index.files.update([wheel("evalshift", "8.1.0", files={file: "IQ== 0\r\nIg== 1\r\n"})])
    install.install(tmp_path / "cli", "8.1.0", os.environ)
    assert (tmp_path / "cli" / file).read_bytes() == b"IQ== 0\nIg== 1\n"


def test_pips_proxy_is_used(mirror, tmp_path, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with Mirror(mirror.files) as proxy:
        monkeypatch.setenv("PIP_PROXY", proxy.url)
        install.install(tmp_path / "cli", "9.0.0", os.environ)
    assert proxy.seen("/simple/part/")
    assert mirror.requests == []


@pytest.mark.needs("openssl")
@pytest.mark.parametrize("variable", ["PIP_CERT", "SSL_CERT_FILE"])
def test_a_company_certificate_is_trusted_once_it_is_named(mirror, tmp_path, monkeypatch, variable):
    def openssl(arguments):
        command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec"]
        command += ["-pkeyopt", "ec_paramgen_curve:P-256", *arguments.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    openssl("-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign")
    openssl(
        "-subj /CN=mirror -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    secure = Mirror(mirror.files)
    secure.use_tls(tmp_path / "site.pem", tmp_path / "site.key")
    with secure:
        monkeypatch.setenv("PIP_INDEX_URL", f"{secure.url}/simple")
        monkeypatch.setenv("PIP_RETRIES", "0")
        with pytest.raises(ActionError) as raised:
            install.install(tmp_path / "cli", "9.0.0", os.environ)
        assert "set SSL_CERT_FILE to a PEM file" in raised.value.fix
        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
        install.install(tmp_path / "cli", "9.0.0", os.environ)
    assert secure.seen("/simple/part/")


@pytest.mark.parametrize("damage", ["cut-short", "missing", "mark", "identity"])
def test_damage_to_an_environment_is_noticed(tmp_path, damage):
    (tmp_path / "package").mkdir()
    file = tmp_path / "package" / "a.py"
    file.write_text("a = 1")
    install.mark_complete(tmp_path, "1.0")
    assert install.is_complete(tmp_path, "1.0")
    {
        "cut-short": lambda: file.write_text("a"),
        "missing": file.unlink,
        "mark": lambda: (tmp_path / install.COMPLETE).write_bytes(b"\xff"),
        "identity": lambda: install.mark_complete(tmp_path, "2.0"),
    }[damage]()
    assert not install.is_complete(tmp_path, "1.0")


def test_a_damaged_environment_is_built_again(index, tmp_path):
    def start():
        index.requests.clear()
        with ExitStack() as afterwards:
            afterwards.callback((cli := Cli(tmp_path / "cli", {})).stop)
            install.start_cli(cli, "9.0.0", os.environ, afterwards, will_be_saved=False)
        return install.is_complete(cli.directory, "9.0.0"), bool(index.requests)

    assert start() == (True, True)
    assert start() == (True, False)
    (tmp_path / "cli" / "part-1.0.dist-info" / "METADATA").write_text("damaged")
    assert start() == (True, True)
