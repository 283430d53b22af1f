"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the settings, the data or the environment. Its message says what to fix and holds no person id."""


class SparkUnavailable(UserError):
    """Spark has not started, or cannot be used. No step is to blame, and none can run."""


class TooFewPeople(UserError):
    """The data are sound, but too few to learn from."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, led by a space, with up to three of `known` that are spelt like `word`; empty if none is."""
    spellings = {name.casefold(): name for name in known}
    near = [spellings[name] for name in difflib.get_close_matches(word.casefold(), spellings)]
    return f" Did you mean {' or '.join(near)}?" if near else ""
