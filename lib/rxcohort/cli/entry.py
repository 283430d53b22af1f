"""The entry point, for a terminal, spark-submit and a Databricks wheel task alike."""

import atexit
import gc
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from rxcohort.cli.commands import app
from rxcohort.errors import UserError
from rxcohort.session import explained_crashes

_INTERRUPTED = 130


class CommandFailed(Exception):
    """A command has failed, and has said why."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Return on success and raise on failure: a wheel task ignores what is returned, and may misread any exit."""
    atexit.register(gc.freeze)  # Or Python spends a fifth of a short command on freeing its modules.
    log = logging.getLogger("rxcohort")
    if not log.handlers:
        log.addHandler(logging.StreamHandler())
        log.propagate = False
    log.setLevel(log.level or logging.INFO)
    # Py4J logs a traceback to the root logger when a call is cut short, and prints it if no handler is there.
    logging.root.addHandler(silence := logging.NullHandler())
    try:
        with explained_crashes(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pyspark")  # They repeat a failure, with its Java traceback.
            app(arguments, prog_name="rxcohort")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        _fail(str(error), 1)
    except KeyboardInterrupt:
        _interrupted()
    except SystemExit as finished:
        if finished.code == _INTERRUPTED:  # Typer's answer to Ctrl-C.
            _interrupted()
        if finished.code:
            _fail(f"rxcohort stopped with status {finished.code}; its output says why.", finished.code)
    finally:
        logging.root.removeHandler(silence)


def _interrupted() -> NoReturn:
    print(message := "Interrupted. Run the command again to go on.", file=sys.stderr)
    _fail(message, _INTERRUPTED)


def _fail(message: str, status: int | str) -> NoReturn:
    """Raise an error that, if nobody catches it, ends the process with `status` and no traceback."""
    failure, usual = CommandFailed(message), sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if error is failure:
            sys.exit(status)
        usual(kind, error, traceback)

    sys.excepthook = hook
    raise failure from None
