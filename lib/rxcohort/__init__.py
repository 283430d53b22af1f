"""Drug-safety cohort studies on claims data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rxcohort.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from rxcohort import figures
    from rxcohort.api import Project, Screen, Study, Subgroups, open, power, simulate

__all__ = ["Project", "Screen", "Study", "Subgroups", "UserError", "figures", "open", "power", "simulate"]


def __getattr__(name: str) -> Any:
    # Spark's workers import this package for its kernels, and should not pay for the settings' schema.
    if name not in __all__:
        raise AttributeError(f"module 'rxcohort' has no attribute {name!r}.{did_you_mean(name, __all__)}")
    return import_module("rxcohort.figures") if name == "figures" else getattr(import_module("rxcohort.api"), name)


def __dir__() -> list[str]:
    return __all__
