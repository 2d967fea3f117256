"""The plots of a run, as SVG with editable text. The sizes suit one or two columns of a journal."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator
from numpy.typing import NDArray

from foldline.platform.reports.metric_formats import MetricFormat
from foldline.platform.reports.palette import BLACK, BLUE, GREY, ORANGE, VERMILION

Arguments = ParamSpec("Arguments")

WIDTH_INCHES = 4.4
HEIGHT_INCHES = 3.4
MAX_NARROW_CLASSES = 10
"""With more classes, a plot takes the page's full width."""
_GRID_COLOUR = "#e4e8ed"
_COLOUR_MAP = LinearSegmentedColormap.from_list("blues", ["#ffffff", "#9ccbe8", BLUE, "#00375a"])
_DASHED = (0, (5, 1.5))
_LINE_STYLES = ("-", _DASHED, (0, (1.5, 1.2)), (0, (5, 1.2, 1.2, 1.2)))
_LEGEND_ABOVE: Any = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0.2}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_STYLE: Any = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    "text.parse_math": False,  # a label such as $x$ is text
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "foldline",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.7,
    "axes.axisbelow": True,
    "grid.color": _GRID_COLOUR,
    "grid.linewidth": 0.7,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.5,
    "lines.markersize": 4.5,
    "xtick.major.width": 0.7,
    "ytick.major.width": 0.7,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), BLACK),
}


def render_as_svg(draw: Callable[Arguments, Any]) -> Callable[Arguments, bytes]:
    """Decorate a function that returns matplotlib axes, so that it draws in the reports' style and returns SVG."""

    @wraps(draw)
    def render_svg(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> bytes:
        stream = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw the text
            figure = draw(*arguments, **keywords).figure
            figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return stream.getvalue()

    return render_svg


def create_axes(width: float = WIDTH_INCHES, height: float = HEIGHT_INCHES, **properties: Any) -> Axes:
    """Return the only axes of a new figure of this size in inches, with ``properties`` set."""
    axes = Figure((width, height), layout="constrained").add_subplot()
    axes.set(**properties)
    return axes


def shorten_label(label: object, max_length: int = 26) -> str:
    """Return ``label`` as printable text, which XML can hold, of at most ``max_length`` characters."""
    text = "".join(character if character.isprintable() else " " for character in str(label))
    return text if len(text) <= max_length else f"{text[: max_length - 9]}…{text[-8:]}"


def _format_axis_as_percent(axis: Any) -> None:
    axis.set_major_formatter(lambda fraction, _: f"{round(100 * fraction, 4) + 0:g}")  # + 0 turns -0.0 into 0.0


@render_as_svg
def plot_per_class(table: pd.DataFrame) -> Axes:
    """Plot the sensitivity and specificity of each row of a ``per_class`` table, with their intervals."""
    is_wide = len(table) > MAX_NARROW_CLASSES
    width = 2 * WIDTH_INCHES if is_wide else WIDTH_INCHES
    axis_label = "Percent, with 95% interval" if "sensitivity_low" in table else "Percent"
    axes = create_axes(width, max(HEIGHT_INCHES, 0.9 + 0.19 * len(table)), xlabel=axis_label)
    rows = np.arange(len(table))
    for name, offset, colour, marker in (("sensitivity", -0.15, BLUE, "o"), ("specificity", 0.15, VERMILION, "s")):
        if f"{name}_low" in table:
            axes.hlines(rows + offset, table[f"{name}_low"], table[f"{name}_high"], colour, lw=1.2, clip_on=False)
        marker_size = 3.5 if is_wide else 4.5
        axes.plot(table[name], rows + offset, marker, color=colour, label=name.title(), clip_on=False, ms=marker_size)
    tick_labels = [
        f"{shorten_label(label)} ({count:,})" for label, count in zip(table["label"], table["n"], strict=True)
    ]
    axes.set_yticks(rows, tick_labels)
    axes.set(ylim=(len(table) - 0.5, -0.5), xlim=(max(0, axes.get_xlim()[0]), 1))
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    _format_axis_as_percent(axes.xaxis)
    for row in rows[::2]:
        axes.axhspan(row - 0.5, row + 0.5, color="#f5f7f9", lw=0, zorder=0)
    axes.grid(axis="x")
    axes.tick_params(axis="y", length=0)
    axes.legend(ncols=2, handletextpad=0, **_LEGEND_ABOVE)
    return axes


@render_as_svg
def plot_confusion_matrix(counts: pd.DataFrame, totals: Sequence[int]) -> Axes:
    """Plot a square matrix of ``counts``, shaded by their fraction of ``totals``, the size of each true class."""
    class_count = len(counts)
    labels = [shorten_label(label) for label in counts.index]
    is_wide = class_count > MAX_NARROW_CLASSES
    side = min(2 * WIDTH_INCHES, 2.4 + 0.2 * class_count)
    size = (side + 0.6, side) if is_wide else (WIDTH_INCHES, HEIGHT_INCHES)
    axes = create_axes(*size, xlabel="Predicted", ylabel="True")
    values = counts.to_numpy()
    fractions = values / np.maximum(totals, 1)[:, None]
    _draw_heatmap(axes, fractions, Normalize(0, 1), "Percent of the true class")
    is_small = class_count <= 6
    font_size = 9 if is_small else 7 if class_count <= 32 else 5.5
    for row, column in zip(*np.nonzero((values > 0) | is_small), strict=True):
        colour = "white" if fractions[row, column] > 0.55 else BLACK if values[row, column] else GREY
        axes.text(column, row, f"{values[row, column]:,}", ha="center", va="center", color=colour, size=font_size)
    rotation: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if sum(map(len, labels)) > 24 else {}
    axes.set_xticks(range(class_count), labels, size=8 if is_wide else 9, **rotation)
    axes.set_yticks(range(class_count), labels, size=8 if is_wide else 9)
    return axes


def _draw_heatmap(
    axes: Axes, values: NDArray[Any], norm: Normalize, title: str, is_percentage: bool = True, is_loss: bool = False
) -> None:
    """Draw cells as vector shapes, with the first row on top and the best values darkest."""
    row_count, column_count = values.shape
    edges = (np.arange(column_count + 1) - 0.5, np.arange(row_count + 1) - 0.5)
    colour_map = _COLOUR_MAP.reversed() if is_loss else _COLOUR_MAP
    mesh = axes.pcolormesh(*edges, values, cmap=colour_map, norm=norm, edgecolors=_GRID_COLOUR, lw=0.4)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    extension = "neither"
    if np.nanmin(norm(values)) < -1e-9:
        extension = "min"
    elif np.nanmax(norm(values)) > 1 + 1e-9:
        extension = "max"
    figure: Any = axes.figure
    shrink = 0.9 if row_count < 15 else 0.5
    colour_bar = figure.colorbar(mesh, label=title, extend=extension, aspect=22, shrink=shrink, pad=0.03)
    colour_bar.outline.set(edgecolor=GREY, linewidth=0.4)
    colour_bar.solids.set(rasterized=False, edgecolor="face")
    if is_percentage:
        _format_axis_as_percent(colour_bar.ax.yaxis)


@render_as_svg
def plot_class_curves(
    points: pd.DataFrame, areas: Mapping[str, float], mean_area: float | None, colours: Mapping[str, str]
) -> Axes:
    """Plot the ROC or precision-recall curve of each class against the rest, and their mean.

    Parameters
    ----------
    points
        ``label``, which is missing for the mean, and either ``fpr`` and ``tpr`` or ``recall`` and ``precision``.
    areas, mean_area
        The AUC or average precision by label, and that of the mean.
    colours
        By label. A class without one is grey and has no legend entry.
    """
    axes = create_axes(xlim=(-0.01, 1), ylim=(0, 1.01))
    is_roc = "fpr" in points
    if is_roc:
        axes.set(xlabel="False positive rate", ylabel="True positive rate")
        axes.plot([0, 1], [0, 1], color=_GRID_COLOUR, lw=1)
    else:
        axes.set(xlabel="Recall", ylabel="Precision")
    coordinates = ["fpr", "tpr"] if is_roc else ["recall", "precision"]
    legend_entries = {}
    for index, (label, curve) in enumerate(points.dropna(subset="label").groupby("label", sort=False)):
        name = str(label)
        if name in colours:
            line_style = _LINE_STYLES[index % len(_LINE_STYLES)]
            (line,) = axes.plot(*curve[coordinates].to_numpy().T, color=colours[name], ls=line_style, lw=1.4)
            legend_entries[line] = shorten_label(name) + (f" ({np.round(areas[name], 3):.3f})" if name in areas else "")
        else:
            axes.plot(*curve[coordinates].to_numpy().T, color=GREY, lw=0.6, alpha=0.55)
    mean_curve = points[points["label"].isna()]
    if len(mean_curve) and mean_area is not None:
        (line,) = axes.plot(*mean_curve[coordinates].to_numpy().T, color=BLACK, lw=1.1 if colours else 2)
        legend_entries[line] = f"Mean ({mean_area:.3f})"
    axes.legend(
        legend_entries,
        legend_entries.values(),
        loc="lower right" if is_roc else "best",
        title="Area under the curve" if is_roc else "Average precision",
        title_fontsize=8,
        alignment="left",
    )
    return axes


@render_as_svg
def plot_calibration(bins: pd.DataFrame, lower_bounds: Any, upper_bounds: Any) -> Any:
    """Plot the accuracy of each of the ``bins``, with its bounds, against its confidence, above the bins' sizes."""
    figure = Figure((WIDTH_INCHES, HEIGHT_INCHES), layout="constrained")
    axes, count_axes = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    axes.plot([0, 1], [0, 1], color=GREY, lw=1, ls=_DASHED, label="Perfect calibration")
    axes.vlines(bins["confidence"], lower_bounds, upper_bounds, BLUE, lw=1, alpha=0.5)
    label = "Observed, with 95% interval"
    axes.plot(bins["confidence"], bins["accuracy"], "o-", color=BLUE, label=label, clip_on=False)
    axes.set(ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1))
    axes.legend(ncols=2, **_LEGEND_ABOVE)
    bin_centres = np.minimum(np.floor(bins["confidence"] * 10), 9) / 10 + 0.05
    count_axes.bar(bin_centres, bins["n"], 0.09, color="#b9c4d0")
    count_axes.set(xlabel="Confidence", ylabel="Count")
    count_axes.yaxis.set_major_locator(MaxNLocator(2, integer=True))
    figure.align_ylabels()
    return axes


@render_as_svg
def plot_scatter(expected: NDArray[Any], predicted: NDArray[Any], target: str) -> Axes:
    """Plot the ``predicted`` against the ``expected`` values of the label ``target``, with the identity line."""
    name = shorten_label(target)
    axes = create_axes(xlabel=f"True {name}", ylabel=f"Predicted {name}")
    _draw_points(axes, expected, predicted)
    bounds = [min(expected.min(), predicted.min()), max(expected.max(), predicted.max())]
    axes.plot(bounds, bounds, color=GREY, lw=1, ls=_DASHED)
    return axes


@render_as_svg
def plot_residuals(expected: NDArray[Any], predicted: NDArray[Any], target: str) -> Axes:
    """Plot ``expected - predicted`` against the ``predicted`` values of the label ``target``."""
    axes = create_axes(xlabel=f"Predicted {shorten_label(target)}", ylabel="Residual (true − predicted)")
    _draw_points(axes, predicted, expected - predicted)
    axes.axhline(0, color=GREY, lw=1, ls=_DASHED)
    return axes


def _draw_points(axes: Axes, x: NDArray[Any], y: NDArray[Any]) -> None:
    is_dense = len(x) > 500
    axes.plot(x, y, "o", color=BLUE, ms=2.5 if is_dense else 4, alpha=0.3 if is_dense else 0.6, mew=0)
    axes.grid()


@render_as_svg
def plot_residue_tracks(proteins: pd.DataFrame, colours: Mapping[str, str] | None) -> Any:
    """Plot true and predicted tracks, one protein below the other.

    Parameters
    ----------
    proteins
        ``title``, ``label`` and ``predicted``. A track is a string of classes or an array of values.
    colours
        The colour of each class, or None for values. Other characters, such as that of an unknown class, are blank.
    """
    row_height = 1.25 if colours is None else 0.85
    figure = Figure((2 * WIDTH_INCHES, 0.6 + row_height * len(proteins)), layout="constrained")
    all_axes = figure.subplots(len(proteins), squeeze=False)[:, 0]
    for axes, (title, expected, predicted) in zip(
        all_axes, proteins[["title", "label", "predicted"]].itertuples(index=False), strict=True
    ):
        positions = np.arange(1, len(predicted) + 1)
        axes.set_title(title, loc="left", size=9)
        axes.set_xlim(0.5, len(predicted) + 0.5)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if colours is None:
            axes.plot(positions, expected, ".", color=BLACK, ms=3, label="True")
            axes.plot(positions, predicted, color=BLUE, lw=1.2, label="Predicted")
            continue
        for row, states in enumerate((predicted, expected)):
            starts = np.flatnonzero([True, *map(str.__ne__, states[1:], states[:-1])])
            runs = np.column_stack([starts + 0.5, np.diff([*starts, len(states)])])
            run_colours = [colours.get(states[start], "none") for start in starts]
            axes.broken_barh(runs, (row - 0.4, 0.8), facecolors=run_colours, lw=0)
        axes.set_yticks([0, 1], ["Predicted", "True"])
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
    handles = [Patch(color=colour) for colour in (colours or {}).values()] or all_axes[0].get_lines()
    names = [shorten_label(name) for name in colours or ("True", "Predicted")]
    figure.legend(handles, names, loc="outside upper right", ncols=min(len(names), 10))
    all_axes[-1].set_xlabel("Residue")
    return all_axes[0]


@render_as_svg
def plot_grid(scores: pd.DataFrame, chosen_counts: pd.DataFrame, metric: MetricFormat) -> Axes:
    """Plot the inner folds' ``scores`` over two parameters, and outline the cells with positive ``chosen_counts``."""
    axes = create_axes(xlabel=_format_parameter(scores.columns.name), ylabel=_format_parameter(scores.index.name))
    values = scores.to_numpy(float)
    minimum = float(np.nanmin(values))
    maximum = float(np.nanmax(values))
    # The colour range covers the best scores, which are close together.
    unit = max(abs(minimum), 1e-12) if metric.is_loss else max(abs(maximum), 1)
    span = unit * min(max((maximum - minimum) / unit, 0.01), 0.15)
    norm = Normalize(minimum, minimum + span) if metric.is_loss else Normalize(maximum - span, maximum)
    _draw_heatmap(axes, values, norm, metric.axis_label, metric.is_percentage, metric.is_loss)
    axes.invert_yaxis()
    for row, column in zip(*np.nonzero(chosen_counts.to_numpy() > 0), strict=True):
        corners = (column + 0.46 * np.array([-1, 1, 1, -1]), row + 0.46 * np.array([-1, -1, 1, 1]))
        axes.fill(*corners, fill=False, color=ORANGE, lw=2)
    if values.size <= 48 and values.shape[1] <= 8:
        for row, column in zip(*np.nonzero(np.isfinite(values)), strict=True):
            value = values[row, column]
            darkness = 1 - norm(value) if metric.is_loss else norm(value)
            colour = "white" if darkness > 0.55 else BLACK
            axes.text(column, row, metric.format_number(value), ha="center", va="center", color=colour, size=8)
    for axis, parameter_values in ((axes.xaxis, scores.columns), (axes.yaxis, scores.index)):
        step = math.ceil(len(parameter_values) / 12)
        axis.set_ticks(range(0, len(parameter_values), step), _format_parameter_values(list(parameter_values))[::step])
    return axes


def _format_parameter(name: object) -> str:
    return {"gamma": "γ", "top": "Features kept"}.get(str(name), shorten_label(name or ""))


def _format_parameter_values(values: Sequence[Any]) -> list[str]:
    """Return tick labels, as powers of two if there are many values and all are such powers.

    >>> _format_parameter_values([0.125, 2.0, 32.0, 512.0, 8192.0]), _format_parameter_values(["1/d", 0.5])
    (['2⁻³', '2¹', '2⁵', '2⁹', '2¹³'], ['1/d', '0.5'])
    """
    numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").tolist()
    if len(values) > 4 and all(number > 0 and math.log2(number).is_integer() for number in numbers):
        return ["2" + str(int(math.log2(number))).translate(_SUPERSCRIPTS) for number in numbers]
    pairs = zip(values, numbers, strict=True)
    return [shorten_label(value, 14) if math.isnan(number) else f"{number:.4g}" for value, number in pairs]


@render_as_svg
def plot_top_k(curve: pd.DataFrame, metric: MetricFormat, selected_count: int | None) -> Axes:
    """Plot the score of a ``top_k`` table against the number of features, and mark ``selected_count``."""
    axes = create_axes(xlabel="Top features kept", ylabel=metric.axis_label)
    curve = curve.sort_values("top")
    feature_counts = curve["top"].to_numpy()
    scores = curve["score"].to_numpy()
    if "score_sd" in curve:
        deviations = curve["score_sd"].to_numpy(float)
        upper_bounds = scores + deviations if metric.is_loss else np.minimum(scores + deviations, 1)
        axes.fill_between(feature_counts, scores - deviations, upper_bounds, color=BLUE, alpha=0.14, lw=0)
    axes.plot(feature_counts, scores, "o-" if len(curve) <= 30 else "-", color=BLUE, ms=3.5)
    best_index = int(np.nanargmin(scores) if metric.is_loss else np.nanargmax(scores))
    label = f"Best: {metric.format_number(scores[best_index])} at {feature_counts[best_index]:,}"
    axes.plot(feature_counts[best_index], scores[best_index], "D", color=VERMILION, label=label)
    if selected_count:
        axes.axvline(selected_count, color=GREY, lw=1, ls=_DASHED, label=f"Selected: {selected_count:,}")
    steps = np.diff(feature_counts)
    if len(steps) > 1 and steps.max() > 8 * steps.min():
        axes.set_xscale("log")
        spans_few_decades = feature_counts[-1] <= 1000 * feature_counts[0]
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if spans_few_decades else (1,)))
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.tick_params(which="minor", labelbottom=False)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if metric.is_percentage:
        _format_axis_as_percent(axes.yaxis)
    axes.grid(axis="y")
    axes.legend(loc="upper right" if metric.is_loss else "lower right")
    return axes


@render_as_svg
def plot_bars(labels: Sequence[str], values: Any, notes: Sequence[str], title: str, colours: Any = BLUE) -> Axes:
    """Plot ``values`` as horizontal bars named by ``labels``, with ``notes`` at their ends and the axis ``title``."""
    bar_count = len(labels)
    height = min(max(1.5, 0.75 + 0.3 * bar_count), max(HEIGHT_INCHES, 0.6 + 0.16 * bar_count))
    axes = create_axes(height=height, xlabel=title)
    bars = axes.barh(range(bar_count), values, 0.66, color=colours)
    # The viewer's font may be wider than the one that the layout measures, so both margins get some slack.
    axes.bar_label(bars, [note + "\N{NO-BREAK SPACE}" * 3 for note in notes], padding=4, size=8)
    tick_labels = ["\N{NO-BREAK SPACE}" * 4 + shorten_label(label, 30) for label in labels]
    axes.set_yticks(range(bar_count), tick_labels, size=9 if bar_count < 12 else 8)
    axes.set_ylim(bar_count - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=bool(max(values) > 1)))
    axes.tick_params(axis="y", length=0)
    return axes
