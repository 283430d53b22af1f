"""Drug-safety cohort studies on claims data."""

from typing import TYPE_CHECKING, Any

from rxcohort.errors import UserError

if TYPE_CHECKING:
    from rxcohort.api import Project, open

__all__ = ["Project", "UserError", "open"]


def __getattr__(name: str) -> Any:
    # Spark's workers import this package for its kernels, and should not pay for the settings' schema.
    if name not in __all__:
        raise AttributeError(f"module 'rxcohort' has no attribute {name!r}")
    from rxcohort import api

    return getattr(api, name)
