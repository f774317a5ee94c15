"""Watches a suite while the CLI runs it: finds its directory and reports how far it is."""

import time

from evalshift_ci import runner
from evalshift_ci.cli.run_files import CallLedger, run_directories

PROGRESS_SECONDS = 10.0


class Progress:
    def __init__(self) -> None:
        self.ledger: CallLedger | None = None
        self._earlier_runs = run_directories()
        self._last_line = time.monotonic()

    def update(self) -> None:
        # The CLI names its run only at the end; until then it is the directory that is new.
        if self.ledger is None and (new := run_directories() - self._earlier_runs):
            self.ledger = CallLedger(min(new))
        if self.ledger:
            self.ledger.catch_up()
        if time.monotonic() - self._last_line >= PROGRESS_SECONDS:
            self.log()

    def log(self) -> None:
        self._last_line = time.monotonic()
        if self.ledger is None:
            runner.log("Progress: starting the CLI, no calls yet")
            return
        done, expected = self.ledger.done_calls, self.ledger.expected_calls
        spent = f"${self.ledger.spend.live_usd:.4f}"
        runner.log(f"Progress: {done} of {expected} calls done, {spent} spent")

    def settle_on(self, run_id: str) -> CallLedger | None:
        """The ledger of the run that the CLI named, provided that it is a new one."""
        named = [path for path in run_directories() - self._earlier_runs if path.name == run_id]
        if not named:
            return None
        if self.ledger is None or self.ledger.directory != named[0]:
            self.ledger = CallLedger(named[0])
        self.ledger.catch_up()
        self.log()
        return self.ledger
