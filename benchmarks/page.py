"""The text of docs/performance.md."""

import pandas as pd

from benchmarks import results
from benchmarks.scale import CHECK, EXPORT, FIRST_RUN, FLOOR, HELP, LOOK_UP, NOTHING_TO_DO, RELEASED
from benchmarks.stage_costs import (
    CHECKED_PEOPLE,
    FITTED_PEOPLE,
    PROJECTED_PEOPLE,
    TO_ESTIMATES,
    Case,
    cases,
    growth,
    predicted,
)
from benchmarks.suite import PARTS

_MEASURES = {
    "seconds": "seconds",
    "jobs": "Spark jobs",
    "shuffle_mb": "shuffle, MB",
    "to_driver_mb": "sent to the driver, MB",
    "driver_mb": "Python driver, MB",
    "worker_mb": "Python worker, MB",
    "jvm_mb": "JVM, MB",
}
_GROWTH = {
    "worst_step": ("10x the people, at worst", "{:.1f}"),
    "fixed": ("fixed, s", "{:.0f}"),
    "a_million_events": ("a million events, s", "{:.2f}"),
    "core_hours": ("projected core-hours", "{:.2f}"),
    "shuffle_gb": ("projected shuffle, GB", "{:.0f}"),
}
_TOTAL = "**source to estimates**"
_COMMANDS = {name: name for name in (FIRST_RUN, NOTHING_TO_DO, LOOK_UP, EXPORT, "subgroups")} | {
    "usual": "a further study"
}


def page() -> str:
    peers, scale = results.load("peers"), results.load("scale")
    hardware = "; or ".join(pd.concat([peers["hardware"], scale["hardware"]]).unique())
    measured = cases(scale)
    by_cli = {(case.people, case.shape): case for case in measured if case.through == "cli"}
    sizes = [case for case in by_cli.values() if case.shape == "usual" and case.people <= FITTED_PEOPLE]
    with_floor = {key: case for key, case in by_cli.items() if FLOOR in case.stages.index}
    present = [case for case in measured if case.through != RELEASED and (case.people, case.shape) in with_floor]
    released = [case for case in measured if case.through == RELEASED]
    sections = [
        "# Performance",
        "<!-- Written by `python -m benchmarks` from benchmarks/results. -->",
        f"Measured on {hardware}, with a local Spark. The machine is shared, and its speed "
        "[varies twofold](performance/scale.md#how-to-read-them).",
        "## Against other tools",
        "Each ratio was taken side by side, in one run. Its link leads to the method.",
        _against_peers(peers),
        f"## Against version {RELEASED}",
        "Each time is that of a whole command, in seconds: first now, then in the release.",
        _table(pd.DataFrame(_against_release(by_cli[case.people, case.shape], case) for case in released)),
        "## Against the floor",
        "The floor is a bare Spark read, shuffle by person and write of the same claims. Times are in seconds. "
        "[The method](performance/scale.md).",
        _table(pd.DataFrame(_against_floor(case, with_floor[case.people, case.shape]) for case in present)),
        _start_up(sizes[0]),
        f"## Fixed costs, growth, and a projection to {PROJECTED_PEOPLE / 1e6:.0f} million people",
        f"Fixed costs and costs for each million events are the line through {sizes[-2].people:,} and "
        f"{sizes[-1].people:,} people. The last two columns extend that line: they are "
        "[a projection](performance/scale.md#the-projection), not a measurement.",
        _growth(growth(sizes, cores=int(scale["hardware"].iloc[-1].split()[0]))),
        f"The same line, beside a run of {CHECKED_PEOPLE:,} people:",
        _check_of_line(sizes, by_cli[CHECKED_PEOPLE, "usual"]),
        "## Every stage",
        *(f"### {_title(case)}\n\n{_measures(case)}" for case in by_cli.values()),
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


def _title(case: Case) -> str:
    shape = [case.shape.replace("_", " ")] * (case.shape != "usual")
    return ", ".join([f"{case.people:,} people", f"{case.events / 1e6:.3g} million events", *shape])


def _against_release(now: Case, then: Case) -> dict[str, str]:
    both = pd.concat([now.commands["seconds"], then.commands["seconds"]], axis=1).dropna()
    cells = {name: f"{ours:.1f}, {theirs:.1f}: {theirs / ours:.1f}x" for name, ours, theirs in both.itertuples()}
    return {"people": f"{now.people:,}"} | {title: cells.get(name, "") for name, title in _COMMANDS.items()}


def _against_floor(case: Case, by_cli: Case) -> dict[str, str]:
    seconds, floor, first = case.stages["seconds"], by_cli.stages["seconds"][FLOOR], case.commands.loc[FIRST_RUN]

    def in_floors(taken: float | None) -> str:
        return "" if taken is None else f"{taken:.0f}, or {taken / floor:.1f} floors"

    return {
        "population": _title(case),
        "through": case.through,
        "floor": f"{floor:.1f}",
        "source to estimates": in_floors(seconds[TO_ESTIMATES].sum()),
        "a further study": in_floors(seconds.get("further study: usual")),
        "a whole first run": f"{first['seconds']:.0f}",
        "its driver, MB": f"{first['driver_mb']:,.0f}",
        NOTHING_TO_DO: f"{case.commands['seconds'][NOTHING_TO_DO]:.1f}",
    }


def _start_up(case: Case) -> str:
    whole = case.commands["seconds"]
    return (
        f"Starting and stopping Spark takes {whole[FLOOR] - case.stages['seconds'][FLOOR]:.1f} s, "
        f"`{HELP}` {whole[HELP]:.1f} s and `{CHECK}` {whole[CHECK]:.1f} s."
    )


def _growth(stages: pd.DataFrame) -> str:
    stages.loc[_TOTAL] = stages.loc[TO_ESTIMATES].sum().drop("worst_step")
    cells = {title: stages[name].dropna().map(form.format) for name, (title, form) in _GROWTH.items()}
    return _by_stage(pd.DataFrame(cells, stages.index).dropna(how="all").fillna(""))


def _check_of_line(sizes: list[Case], case: Case) -> str:
    both = pd.concat([predicted(sizes, case.events)["seconds"], case.stages["seconds"]], axis=1).dropna()
    both.loc[_TOTAL] = both.loc[TO_ESTIMATES].sum()
    expected, taken = both.iloc[:, 0], both.iloc[:, 1]
    cells = {
        "projected, s": expected.map("{:,.0f}".format),
        "measured, s": taken.map("{:,.0f}".format),
        "measured over projected": (taken / expected).map("{:.2f}".format),
    }
    return _by_stage(pd.DataFrame(cells))


def _measures(case: Case) -> str:
    cells = {
        title: case.stages[name].map(("{:,.1f}" if name == "seconds" else "{:,.0f}").format)
        for name, title in _MEASURES.items()
    }
    return _by_stage(pd.DataFrame(cells))


def _by_stage(rows: pd.DataFrame) -> str:
    return _table(rows.rename_axis("stage").reset_index())


def _table(rows: pd.DataFrame) -> str:
    rules = ["---:" if rows[name].str.fullmatch(r"[-\d.,]*").all() else "---" for name in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [rows.columns, rules, *rows.to_numpy()])
