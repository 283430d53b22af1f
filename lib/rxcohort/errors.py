"""The one error that users are meant to see."""


class UserError(Exception):
    """A mistake in the settings, the data or the environment. Its message says what to fix and holds no person id."""
