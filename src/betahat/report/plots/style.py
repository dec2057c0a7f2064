"""One look for every plot.

The style is set on the axes themselves, never in `matplotlib.rcParams`, so the caller's other
figures are left alone.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from betahat.errors import OptionError
from betahat.report.colours import FAINT, INK, MUTED, RULE, SERIES
from betahat.report.markup import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MARKERS = ("o", "s", "D", "^", "v", "P", "X")
DASHES = ("-", "--", "-.", ":")
SIZE = (6.4, 4.0)  # inches
BAND = 0.18  # the opacity of a confidence band


def panel(ax: Axes | None = None, size: tuple[float, float] = SIZE) -> tuple[Figure, Axes]:
    """One styled panel and its figure: the caller's `ax` if given, or else a new one."""
    from matplotlib.axes import Axes

    if ax is None:
        figure, (new,) = panels(1, 1, size)
        return figure, new
    if not isinstance(ax, Axes):
        raise OptionError(f"`ax` is one matplotlib Axes; got {type(ax).__name__}.")
    _dress(ax)
    root: Any = ax.figure.figure  # the figure itself, even from inside a subfigure
    return root, ax


def panels(
    rows: int, columns: int, size: tuple[float, float] | None = None, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A new figure and its styled panels, row by row; `shared` may hold `sharex` and `sharey`."""
    from matplotlib import pyplot

    figure = pyplot.figure(figsize=size or (4.4 * columns, 3.4 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for ax in axes:
        _dress(ax)
        ax.locator_params(nbins=6)  # most of matplotlib's time goes to laying out ticks
    return figure, axes


def label(ax: Axes, title: str = "", x: str = "", y: str = "", note: str = "") -> None:
    """Write a panel's title, its axis labels and a smaller note under the title, as plain text."""
    if title:
        pad = 9 + 12 * len(note.splitlines())
        look = {"fontsize": 11, "fontweight": "bold", "color": INK}
        # Without a height, every pass of the layout would measure both axes again to find one.
        ax.set_title(plain(title), look, loc="left", pad=pad, y=1)
    if note:
        ax.annotate(
            plain(note),
            (0, 1),
            xycoords="axes fraction",
            xytext=(0, 5),
            textcoords="offset points",
            va="bottom",
            fontsize=9,
            color=MUTED,
        )
    ax.set_xlabel(plain(x), fontsize=10, color=INK)
    ax.set_ylabel(plain(y), fontsize=10, color=INK)


def legend(ax: Axes, **options: Any) -> None:
    """A quiet legend of the panel's labelled artists; `options` go to `Axes.legend`."""
    quiet = {"fontsize": 9, "labelcolor": INK, "edgecolor": "none", "framealpha": 0.85}
    ax.legend(**(quiet | options))


def legend_below(ax: Axes, columns: int) -> None:
    """A legend under the axis label, where it can hide no data."""
    from matplotlib.transforms import ScaledTranslation

    lowered = ax.transAxes + ScaledTranslation(0, -0.45, ax.figure.dpi_scale_trans)  # inches
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": lowered}
    legend(ax, ncols=columns, columnspacing=1.0, handletextpad=0.4, **place)


def reference(ax: Axes, *, x: float | None = None, y: float | None = None) -> None:
    """A thin line to judge against, such as zero or the true value."""
    if x is not None:
        ax.axvline(x, color=MUTED, linewidth=0.9, zorder=1)
    if y is not None:
        ax.axhline(y, color=MUTED, linewidth=0.9, zorder=1)


def series(position: int) -> dict[str, Any]:
    """The colour and marker of the series at `position`, as keywords for `Axes.plot`."""
    lap, place = divmod(position, len(SERIES))
    return {"color": SERIES[place], "marker": MARKERS[(place + lap) % len(MARKERS)]}


def plain(text: object) -> str:
    """Text that matplotlib prints as it stands: it would read `$...$` as mathematics."""
    return printable(text).replace("$", r"\$")


def short(name: object, most: int = 40) -> str:
    """A name that leaves room for the picture: past `most` characters its middle is left out."""
    text = " ".join(str(name).split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _dress(ax: Axes) -> None:
    if not ax.has_data():  # a panel that is being added to keeps its place in the cycle
        ax.set_prop_cycle(color=SERIES)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(RULE)
    ax.tick_params(color=RULE, labelcolor=MUTED, labelsize=9, length=3)
    ax.grid(True, color=FAINT, linewidth=0.7)
    ax.set_axisbelow(True)
    ax.yaxis.get_offset_text().set_horizontalalignment("right")  # clear of the note
    root = ax.figure.figure
    root._repr_mimebundle_ = partial(_shown, root)  # type: ignore[attr-defined]


def _shown(figure: Figure, **options: Any) -> None:
    """IPython calls this as it shows a figure, which the end of the cell would then show again."""
    from matplotlib import pyplot

    if pyplot.get_backend().endswith("inline"):
        pyplot.close(figure)
