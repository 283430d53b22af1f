"""The parts of the benchmark suite."""

from typing import NamedTuple


class Part(NamedTuple):
    measures: str
    page: str
    """Where its method is told, from docs/."""
    commands: list[str]
    """Each is a module of `benchmarks` and its arguments."""


def _page(name: str) -> str:
    return f"performance/{name}.md"


_FURTHER = "--further usual rare_drug common_drug one_bin subgroups screen"
_SIZES = {"scale-small": 20_000, "scale-medium": 200_000, "scale-large": 2_000_000}

PARTS = {
    **{
        name: Part(
            f"every stage at {people:,} people, through each interface and in the last release",
            _page("scale"),
            [f"scale {people} --through cli 0.3.0 submit python {_FURTHER}"],
        )
        for name, people in _SIZES.items()
    },
    "scale-largest": Part("every stage at 10 million people", _page("scale"), ["scale 10000000 --further screen"]),
    "scale-long": Part("every stage on long histories", _page("scale"), ["scale 20000 --shape long_histories"]),
    "limits": Part(
        "the time to refuse, and the memory of tasks",
        "limits.md",
        ["limits spellings spellings-within codes person person-within", "task_memory"],
    ),
    "ingest": Part(
        "ingest against the floor and the last release, and each format's rate",
        _page("ingest"),
        ["ingest", "ingest_against_release", "layouts"],
    ),
    "definitions": Part("ATLAS cohorts beside Circe's SQL", _page("definitions"), ["definitions"]),
    "refresh": Part("a refresh against a rebuild", _page("refresh"), ["refresh"]),
    "indications": Part("how well indications are recovered", _page("embeddings"), ["indications"]),
    "skipgrams": Part("counting skip-grams", _page("embeddings"), ["skipgrams"]),
    "training": Part(
        "the speed and memory of training",
        _page("embeddings"),
        ["training word2vec", "training keras --seconds 160", "training memory"],
    ),
    "study": Part(
        "a further study and its variants against the last release", _page("study"), ["study_against_release"]
    ),
    "protocol": Part(
        "each setting's coverage, and the cost of a whole protocol", _page("protocols"), ["protocol_worlds", "protocol"]
    ),
    "case-series": Part("the case series beside R's gnm", "self-controlled.md", ["case_series"]),
    "matching": Part("matching one bin, and a million against a million", _page("study"), ["matching", "large_cohort"]),
    "propensity": Part("the propensity model", _page("study"), ["propensity"]),
    "validity": Part(
        "bias, coverage and the scan's errors",
        _page("validity"),
        ["simulation_study run out/validity.csv 200", "simulation_study scan 10"],
    ),
    "surveillance": Part(
        "false signals and power over many looks",
        "surveillance.md",
        ["surveillance series", "surveillance controls 300", "surveillance claims 8"],
    ),
    "screen": Part(
        "the screen's accuracy beside simpler screens, its false signals, and its speed",
        _page("screen"),
        [
            *(f"screen {world} {seeds}" for world in ("chronic", "acute") for seeds in ("2", "3 4 5 6 7 --no-harms")),
            *("screen_speed 200000 --drugs 70", "screen_speed 2000000"),
        ],
    ),
    "subgroups": Part(
        "the search for subgroups",
        _page("subgroups"),
        ["subgroups_recovery planted noise reasons", "subgroups", "subgroups_memory"],
    ),
    "report": Part(
        "the map of codes and a large page, after `make demo`",
        _page("report"),
        ["report map out/demo/conf.yaml", "report page out/demo/conf.yaml"],
    ),
    "lookups": Part("look-ups from Python", _page("lookups"), ["lookups"]),
}
