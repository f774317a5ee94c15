"""What the suites of one job share: the CLI, the config, the base and the stored answers."""

import secrets
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from evalshift_ci import runner
from evalshift_ci.cli import install
from evalshift_ci.cli.process import Cli
from evalshift_ci.compare.application import Application, BaseApplication
from evalshift_ci.compare.base import Base, find_base, find_checkout
from evalshift_ci.compare.commands import end_all
from evalshift_ci.compare.commits import GitFiles
from evalshift_ci.compare.store import Store, is_served_here
from evalshift_ci.compare.tree import Tree, read_tree
from evalshift_ci.digest import digest
from evalshift_ci.errors import Stop
from evalshift_ci.job import environment
from evalshift_ci.job.event import LOCAL, Context
from evalshift_ci.job.git import Git, GitError, sparse_advice
from evalshift_ci.job.inputs import Inputs, Settings
from evalshift_ci.project.config import Config, read_config
from evalshift_ci.project.files import Mistake, Reader, Workspace
from evalshift_ci.redaction import redact
from evalshift_ci.remote import acceptance
from evalshift_ci.remote.transport import Api


@dataclass(frozen=True)
class Job:
    inputs: Inputs
    settings: Settings
    context: Context
    config: Config
    cli: Cli
    reader: Reader
    store: Store
    hosted: Api
    work: Path
    checkout: Git | None
    base: Base | None
    served_here: bool
    accepted_by: str
    afterwards: ExitStack = field(repr=False)

    @property
    def toolsets(self) -> Path:
        return Path(self.context.variables.get("EVALSHIFT_DIR") or ".evalshift")

    @cached_property
    def tree(self) -> Tree:
        return read_tree(self.checkout, self._base_files)

    @cached_property
    def code(self) -> str:
        """Names what a command runs. In a terminal, files that git ignores get edited too."""
        return secrets.token_hex() if self.context.event_name == LOCAL else self.tree.name

    @cached_property
    def applications(self) -> tuple[Application, Application]:
        """The pull request's, and the base's."""
        root = (self.checkout.folder if self.checkout else Path()).resolve()
        variables = environment.for_commands(self.context, self.settings.token)
        self.afterwards.callback(end_all)
        base = BaseApplication(
            root, variables, self.afterwards, self.work.resolve(), self._copy_base
        )
        if self._base_files:
            base.named_paths.copy_data()
        return Application(root, variables, self.afterwards), base

    @property
    def _base_files(self) -> GitFiles | None:
        return self.base.files if self.base and isinstance(self.base.files, GitFiles) else None

    def _copy_base(self, folder: Path) -> None:
        if not self._base_files:
            raise GitError(
                "a command needs a checkout made with git, from which the base is fetched"
            )
        self._base_files.copy_to(folder)


def cli_directory(settings: Settings, context: Context) -> Path:
    extras = f"-{digest(settings.extra_packages)}" if settings.extra_packages else ""
    return context.scratch / f"cli-{settings.version}{extras}"


def start_job(inputs: Inputs, settings: Settings, context: Context, afterwards: ExitStack) -> Job:
    context.scratch.mkdir(parents=True, exist_ok=True)
    # Unlike rmtree, this also removes the read-only files that a package manager leaves.
    folder = TemporaryDirectory(prefix="work-", dir=context.scratch, ignore_cleanup_errors=True)
    work = Path(afterwards.enter_context(folder))
    cli = Cli(cli_directory(settings, context), environment.for_cli(settings, context, work))
    afterwards.callback(cli.stop)
    version, extras = settings.version, settings.extra_packages
    install.start_cli(cli, version, context.variables, afterwards, extras, context.may_save_cli)
    # The base is fetched while the CLI starts.
    checkout = find_checkout(settings.config, context)
    compares = settings.compare_base and context.gates_a_merge
    base = find_base(checkout, context, work / "base") if compares else None
    accepted_by = acceptance.find(settings.accept_label, context)
    read_yaml = cache(lambda text, is_suite: cli.call("read_yaml", text=text, is_suite=is_suite))
    reader = Reader(Workspace(), read_yaml, partial(sparse_advice, context.variables))
    try:
        config = read_config(settings.config, reader)
    except Mistake as mistake:
        raise Stop(redact(mistake.what), mistake.fix) from None
    models = filter(None, config.models)
    served_here = not settings.trusts_local_endpoints and is_served_here(models, context.variables)
    replays = settings.cache and config.defaults.flag("cache") is not False and not served_here
    store = Store(context, settings.version, replays, work / "answers")
    afterwards.callback(
        lambda: runner.set_outputs({"new-responses": "true"} if store.has_news else {})
    )
    return Job(
        inputs=inputs,
        settings=settings,
        context=context,
        config=config,
        cli=cli,
        reader=reader,
        store=store,
        hosted=Api(settings.host, settings.token),
        work=work,
        checkout=checkout,
        base=base,
        served_here=served_here,
        accepted_by=accepted_by,
        afterwards=afterwards,
    )
