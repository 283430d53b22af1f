"""Decides whether a step is out of date, by a digest of all that its result depends on."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable

from pydantic_core import to_json
from pyspark.sql import SparkSession

from rxcohort.stages.step import Step


def fingerprint(spark: SparkSession, step: Step, inputs: Sequence[str]) -> str:
    """`inputs` are the fingerprints of the steps that it needs."""
    outside = step.outside(spark) if step.outside else None
    parts = [inputs, step.settings, outside, [_code_version(part) for part in step.code]]
    return hashlib.sha256(to_json(parts)).hexdigest()


def outdated_steps(
    spark: SparkSession, plan: Sequence[Step], published: Mapping[tuple[str, str], str]
) -> set[tuple[str, str]]:
    """The (name, scope) of each step whose `published` fingerprint is not the present one, the source aside."""
    present: dict[tuple[str, str], str] = {}
    for step in plan:
        key = step.name, step.scope
        present[key] = published.get(key, "") if step.outside else fingerprint(spark, step, inputs_of(step, present))
    return {key for key, digest in present.items() if published.get(key) != digest}


def inputs_of(step: Step, fingerprints: Mapping[tuple[str, str], str]) -> list[str]:
    """The fingerprints of the steps that it needs; empty for one that has none."""
    return [fingerprints.get((name, step.scope)) or fingerprints.get((name, ""), "") for name in step.needs]


@cache
def _code_version(part: str) -> str:
    path = files("rxcohort").joinpath(*part.split("."))
    if not path.is_dir():
        path = files("rxcohort").joinpath(part.replace(".", "/") + ".py")
    return hashlib.sha256(b"".join(_sources(path))).hexdigest()


def _sources(path: Traversable) -> Iterator[bytes]:
    if not path.is_dir():
        yield path.read_bytes()
        return
    for child in sorted(path.iterdir(), key=lambda child: child.name):
        if not child.name.startswith(("__pycache__", ".")):
            yield from _sources(child)
