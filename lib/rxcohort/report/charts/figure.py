"""A figure, and the look that all figures share."""

import io
import os
import re
import textwrap
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from rxcohort.errors import UserError
from rxcohort.locations import expand_home, is_uri
from rxcohort.report.templating import render

#: These stay apart for colour-blind readers, and in grey.
COLOURS = {"target": "#c8500a", "comparator": "#1667a8"}
INK, MUTED, FAINT = "#1c2530", "#66717e", "#dde2e8"
BAND = "#f0f2f5"
#: Widths in inches. `HALF` is a journal's column, and can be read on a phone. A `FULL` figure scrolls there.
FULL, HALF = 9.0, 4.4

_FORMATS = ("svg", "png", "pdf")
_STYLE: Any = {
    "text.parse_math": False,  # A drug's name may hold dollar signs.
    "svg.fonttype": "none",
    "svg.hashsalt": "rxcohort",
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": FAINT,
    "legend.frameon": False,
    "legend.handletextpad": 0.4,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), MUTED),
}


@dataclass(repr=False)
class Figure:
    """A figure that displays itself in a notebook. If nothing may be drawn, its caption says why."""

    title: str
    caption: str
    data: pd.DataFrame
    """The table behind it, as safe to share as the figure."""
    draw: Callable[[Canvas], None] | None = None
    size: tuple[float, float] = (HALF, 3.2)
    live: str = ""
    """HTML that takes the drawing's place in a browser."""

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the figure as SVG, PNG or PDF, by the suffix."""
        if is_uri(os.fspath(path)):
            raise UserError(f"{path} must be a local or mounted file, not a URI.")
        path = expand_home(path)
        if (suffix := path.suffix.lower().lstrip(".")) not in _FORMATS:
            raise UserError(f"{path} must end in .svg, .png or .pdf.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._write(path, format=suffix, dpi=200)
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None
        return path

    @property
    def svg(self) -> str:
        """The drawing as an SVG element for an HTML page, without ids, which would repeat there."""
        text = io.StringIO()
        self._write(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        tag, _, body = text.getvalue().partition("<svg ")[2].partition(">")
        view = re.findall(r'viewBox="[^"]*"', tag)[0]
        return f"<svg {view}>" + re.sub(r'<g id="[^"]*"', "<g", re.sub(r">\s+<", "><", body))

    def __repr__(self) -> str:
        return f"{self.title}. {self.caption}"

    def _repr_html_(self) -> str:
        return render("notebook_figure.html", figure=self)

    def _write(self, file: Path | IO[str], **options: Any) -> None:
        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rcdefaults()  # A notebook's own style, such as TeX for all text, must not reach the figure.
            matplotlib.rcParams.update(_STYLE)
            warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser has fonts of its own.
            canvas = Canvas(self.size if self.draw else (FULL, 1), layout="constrained")
            if self.draw:
                self.draw(canvas)
            else:
                canvas.text(0.5, 0.5, textwrap.fill(repr(self), 120), ha="center", va="center")
            canvas.savefig(file, **options)


def ratio_axis(axes: Axes, values: Iterable[float]) -> None:
    """Make x a logarithmic axis of hazard ratios that holds `values` and 1."""
    known = [value for value in values if 0 < value < np.inf]
    low, high = max(min([*known, 0.6]) / 1.15, 1e-3), min(max([*known, 1.7]) * 1.15, 1e3)
    ticks = 2.0 ** np.arange(-4, 5) if high / low < 70 and low > 1 / 32 and high < 32 else 10.0 ** np.arange(-3, 4)
    axes.set(xscale="log", xlim=(low, high))
    axes.xaxis.set(
        major_locator=FixedLocator(ticks.tolist()),
        minor_locator=NullLocator(),
        major_formatter=FuncFormatter(lambda value, _: f"{value:g}"),
    )
    axes.axvline(1, color=MUTED, linewidth=0.8)


def name_rows(axes: Axes, names: Iterable[str]) -> None:
    """Name the rows at y = 0, 1 and so on, from the top."""
    labels = list(names)
    axes.set_yticks(range(len(labels)), labels, linespacing=1)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def legend(canvas: Canvas, handles: dict[str, Any], columns: int = 2) -> None:
    # Labels are set afterwards, since matplotlib leaves out one that starts with an underscore.
    key = canvas.legend(
        [*handles.values()], ["x"] * len(handles), loc="outside upper center", ncols=columns, columnspacing=1
    )
    for text, label in zip(key.get_texts(), handles, strict=True):
        text.set_text(label)


def heat(axes: Axes, values: np.ndarray, **colours: Any) -> Any:
    """Cells at whole x and y, the first row on top, with no frame."""
    rows, columns = values.shape
    mesh = axes.pcolormesh(np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5, values, **colours)
    mesh.set(edgecolor="white", linewidth=0.6)
    axes.set_ylim(rows - 0.5, -0.5)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return mesh
