"""The text of docs/performance.md."""

import pandas as pd

from benchmarks import results
from benchmarks.metered import PEAKS, SUMS, WHOLE
from benchmarks.scale import FIRST_RUN, FLOOR, NOTHING_TO_DO, STUDIES
from benchmarks.suite import PARTS

_MISSING = "not measured"
_CASE = ["people", "shape", "through"]
_TO_ESTIMATES = ["ingest", "skipgrams", "train", "study"]
_REPORT_STEPS = ("code_map", "tallies")
_MEASURES = {
    "seconds": "seconds",
    "jobs": "Spark jobs",
    "shuffle_mb": "shuffle, MB",
    "to_driver_mb": "sent to the driver, MB",
    "driver_mb": "Python driver, MB",
    "worker_mb": "Python worker, MB",
    "jvm_mb": "JVM, MB",
}


def page() -> str:
    peers, scale = results.load("peers"), results.load("scale")
    hardware = "; or ".join(pd.concat([peers["hardware"], scale["hardware"]]).unique())
    cases = {_title(steps): _stages(steps) for _, steps in scale.groupby(_CASE)}
    sections = [
        "# Performance",
        "<!-- Written by `python -m benchmarks` from benchmarks/results. -->",
        f"Measured on {hardware}, with a local Spark.",
        "## Against other tools",
        "Each ratio was taken side by side, in one run. Its link leads to the method.",
        _against_peers(peers),
        "## Against the floor",
        "The floor is a bare Spark read, shuffle by person and write of the same claims. Times are in seconds. "
        f"[The method]({PARTS['scale'].page}).",
        _table(pd.DataFrame([{"population": title, **_against_floor(stages)} for title, stages in cases.items()])),
        *(f"### {title}\n\n{_table(_measures(stages))}" for title, stages in cases.items()),
        "## The suite",
        "`python -m benchmarks` runs every part, which takes hours, and writes this page; `python -m benchmarks "
        "PART...` runs some.\nIt needs Linux, the `test` extra, and what the part's own page names. "
        "What is not shown above is printed, and told on that page.",
        _table(pd.DataFrame({"part": f"`{n}`", "measures": f"[{p.measures}]({p.page})"} for n, p in PARTS.items())),
    ]
    return "\n\n".join(sections) + "\n"


def _against_peers(peers: pd.DataFrame) -> str:
    rows = [
        {
            "task": f"[{row.task}]({PARTS[part].page})",
            "peer": row.peer,
            "rxcohort, s": f"{row.ours:.3g}",
            "peer, s": f"{row.theirs:.3g}",
            "times as long": f"{row.theirs / row.ours:.1f}",
        }
        for part in PARTS
        for row in peers[peers["part"] == part].itertuples()
    ]
    return _table(pd.DataFrame(rows))


def _title(steps: pd.DataFrame) -> str:
    people, shape, through, events = steps.iloc[0][[*_CASE, "events"]]
    notes = [shape.replace("_", " ")] * (shape != "usual") + [f"through {through}"] * (through != "cli")
    return ", ".join([f"{people:,} people", f"{events / 1e6:.3g} million events", *notes])


def _stages(steps: pd.DataFrame) -> pd.DataFrame:
    """The `SUMS` and `PEAKS` by stage, of one population."""
    names = [_stage(*step) for step in zip(steps["command"], steps["step"], strict=True)]
    how = dict.fromkeys(["seconds", *SUMS], "sum") | dict.fromkeys(PEAKS, "max")
    return steps.groupby(pd.Series(names, steps.index), sort=False).agg(how)


def _stage(command: str, step: str) -> str | None:
    scope, _, name = step.rpartition(": ")
    if name == WHOLE:
        return f"{command}, {WHOLE}" if command in (FIRST_RUN, NOTHING_TO_DO) else None
    if name in _REPORT_STEPS:
        return "report tables" if command == FIRST_RUN else None
    if command in STUDIES:
        return f"further study: {command.replace('_', ' ')}"
    return "study" if scope else name


def _against_floor(stages: pd.DataFrame) -> dict[str, str]:
    seconds = stages["seconds"]
    idle = seconds.get(f"{NOTHING_TO_DO}, {WHOLE}")

    def in_floors(taken: float | None) -> str:
        return _MISSING if taken is None else f"{taken:.0f}, or {taken / seconds[FLOOR]:.1f} floors"

    return {
        "floor": f"{seconds[FLOOR]:.1f}",
        "source to estimates": in_floors(seconds[_TO_ESTIMATES].sum()),
        "a further study": in_floors(seconds.get("further study: usual")),
        NOTHING_TO_DO: _MISSING if idle is None else f"{idle:.1f}",
    }


def _measures(stages: pd.DataFrame) -> pd.DataFrame:
    cells = {
        title: stages[name].map(("{:,.1f}" if name == "seconds" else "{:,.0f}").format)
        for name, title in _MEASURES.items()
    }
    return pd.DataFrame(cells).rename_axis("stage").reset_index()


def _table(rows: pd.DataFrame) -> str:
    rules = ["---:" if rows[name].str.fullmatch(r"[\d.,]+").all() else "---" for name in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [rows.columns, rules, *rows.to_numpy()])
