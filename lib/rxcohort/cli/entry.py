"""The entry point, for a terminal, spark-submit and a Databricks wheel task alike."""

import logging
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from rxcohort.cli.commands import app
from rxcohort.errors import UserError


class CommandFailed(Exception):
    """A command has failed, and has said why."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Return on success and raise on failure: a wheel task ignores what is returned, and may misread any exit."""
    log = logging.getLogger("rxcohort")
    if not log.handlers:
        log.addHandler(logging.StreamHandler())
        log.propagate = False
    log.setLevel(log.level or logging.INFO)
    try:
        app(arguments, prog_name="rxcohort")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        _fail(str(error), 1)
    except SystemExit as finished:
        if finished.code:
            _fail(f"rxcohort stopped with status {finished.code}; its output says why.", finished.code)


def _fail(message: str, status: int | str) -> NoReturn:
    """Raise an error that, if nobody catches it, ends the process with `status` and no traceback."""
    failure, usual = CommandFailed(message), sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if error is failure:
            sys.exit(status)
        usual(kind, error, traceback)

    sys.excepthook = hook
    raise failure from None
