"""The report of a dataset: lengths, label balance, redundancy, conflicts, homologs across splits, and a map."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from foldline.formats.io.output import OutputPath
from foldline.jobs.dataset_survey import DatasetSurvey, survey_dataset
from foldline.jobs.runner import Runner
from foldline.platform.reports import check_report_path, write_page
from foldline.platform.reports.pages import TABLE_SCRIPTS, Panel, Tile, render_page
from foldline.platform.reports.palette import BLUE, COLOUR_CYCLE, GREY, assign_colours
from foldline.platform.reports.plots import create_axes, plot_bars, render_as_svg, shorten_label
from foldline.platform.reports.tables import build_table_section
from foldline.schemas.errors import InputError
from foldline.schemas.labels import parse_numeric_label
from foldline.storage.datasets import Dataset
from foldline.storage.store import Store

MAX_LABEL_PANELS = 12
MAX_BARS = 15
MAX_NUMERIC_CLASSES = 10
"""A numeric label with more distinct values is shown as continuous."""
MAX_LABEL_LENGTH = 60
CLUSTER_SIZE_BINS = {"1": 1, "2": 2, "3–5": 5, "6–20": 20, "21–100": 100, "over 100": np.inf}
"""Each bin's name and its largest cluster size."""


def write_dataset_report(store: Store, runner: Runner, reference: str, path: OutputPath) -> None:
    """Survey a dataset and write its report.

    Parameters
    ----------
    store : Store
        The dataset's store.
    runner : Runner
        Runs the clustering.
    reference : str
        ``NAME`` or ``NAME@VERSION``.
    path : str or path
        The HTML file.
    """
    check_report_path(path)
    dataset = store.datasets.open(reference)
    if not len(dataset):
        raise InputError(f"{dataset.reference} has no proteins to report")
    survey = survey_dataset(store, runner, dataset)
    label_panels = [_plot_label(dataset, label, index) for index, label in enumerate(dataset.labels[:MAX_LABEL_PANELS])]
    page = render_page(
        "dataset.html",
        (*TABLE_SCRIPTS, "protein_map.js"),
        survey=survey,
        tiles=_build_tiles(survey),
        panels=[_plot_lengths(dataset), _plot_redundancy(survey)],
        label_panels=label_panels,
        tables=_build_tables(survey),
        protein_map=_build_map_data(survey),
    )
    write_page(page, path)


def _build_tiles(survey: DatasetSurvey) -> list[Tile]:
    lengths = survey.dataset.lengths
    tiles = [
        Tile("Proteins", f"{len(lengths):,}", f"{survey.sequence_ids.max() + 1:,} distinct"),
        Tile("Median length", f"{np.median(lengths):,.0f}", f"from {lengths.min():,} to {lengths.max():,}"),
        Tile("Homology clusters", f"{survey.cluster_ids.max() + 1:,}", f"at {survey.identity:.0%} identity"),
        Tile("Label conflicts", f"{len(survey.conflicts):,}", "among identical sequences"),
    ]
    if survey.split_label is not None:
        tiles.append(Tile("Homologs of training", f"{survey.leaked_count:,}", f"of {survey.held_out_count:,} held out"))
    return tiles


def _build_tables(survey: DatasetSurvey) -> list[dict[str, Any]]:
    tables = []
    if len(survey.conflicts):
        title = "Identical sequences with conflicting labels"
        note = "No model can predict every one of these proteins correctly."
        tables.append(build_table_section("conflicts", survey.conflicts, title, "conflict", note))
    if len(survey.shared_clusters):
        note = f"These clusters have members in several parts of the label {survey.split_label}, which inflates scores."
        tables.append(build_table_section("splits", survey.shared_clusters, "Homologs across splits", "cluster", note))
    return tables


@render_as_svg
def _plot_histogram(values: NDArray[Any], title: str, is_logarithmic: bool = False) -> Axes:
    axes = create_axes(height=2.6, xlabel=shorten_label(title, MAX_LABEL_LENGTH), ylabel="Proteins")
    if is_logarithmic:
        edges = np.geomspace(values.min(), values.max(), 41)
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:,.0f}")
    elif values.dtype.kind == "i":
        bin_width = int(np.ptp(values)) // 40 + 1
        edges = np.arange(values.min(), values.max() + bin_width + 1, bin_width) - 0.5
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    else:
        edges = np.histogram_bin_edges(values, 40)
    axes.hist(values, edges.tolist(), color=BLUE)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return axes


def _plot_lengths(dataset: Dataset) -> Panel:
    lengths = dataset.lengths
    svg = _plot_histogram(lengths, "Length (residues)", is_logarithmic=lengths.max() > 10 * np.median(lengths))
    return Panel("lengths", "Lengths", svg, f"{lengths.sum(dtype=np.int64):,} residues in all.")


def _plot_redundancy(survey: DatasetSurvey) -> Panel:
    cluster_sizes = np.bincount(survey.cluster_ids)
    bins = np.searchsorted(list(CLUSTER_SIZE_BINS.values()), cluster_sizes)
    protein_counts = np.bincount(bins, cluster_sizes, len(CLUSTER_SIZE_BINS))
    notes = [f"{count:,.0f}" for count in protein_counts]
    svg = plot_bars(list(CLUSTER_SIZE_BINS), protein_counts, notes, "Proteins")
    caption = f"Proteins by the size of their homology cluster. The largest has {cluster_sizes.max():,}."
    return Panel("redundancy", "Redundancy", svg, caption)


def _read_continuous_label(dataset: Dataset, label: str) -> NDArray[np.float64] | None:
    """Return the values of a continuous label, with NaN where a protein has none, or None for any other label."""
    numbers = parse_numeric_label(dataset.get_label(label))
    if numbers is None or len(numbers.drop_null().unique()) <= MAX_NUMERIC_CLASSES:
        return None
    values = np.asarray(numbers.to_pandas(), np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _plot_label(dataset: Dataset, label: str, index: int) -> Panel:
    column = dataset.get_label(label)
    caption = f" {column.null_count:,} proteins have no value." if column.null_count else ""
    numbers = _read_continuous_label(dataset, label)
    if numbers is not None:
        numbers = numbers[~np.isnan(numbers)]
        caption = f"Median {np.median(numbers):.4g}, from {numbers.min():.4g} to {numbers.max():.4g}.{caption}"
        return Panel(f"label-{index}", label, _plot_histogram(numbers, label), caption)
    counts = column.to_pandas().fillna("(no value)").value_counts()
    largest = counts.head(MAX_BARS)
    notes = [f"{count:,} ({count / len(dataset):.0%})" for count in largest]
    colours = assign_colours(counts.index)
    bar_colours = [colours.get(value, BLUE) for value in largest.index]
    svg = plot_bars(list(largest.index), largest.to_numpy(), notes, "Proteins", bar_colours)
    if len(counts) > MAX_BARS:
        caption = f"The {MAX_BARS} most frequent of {len(counts):,} values.{caption}"
    return Panel(f"label-{index}", label, svg, caption)


def _build_map_data(survey: DatasetSurvey) -> dict[str, Any]:
    """Describe the map for ``protein_map.js``."""
    dataset = survey.dataset
    rows = survey.protein_map.rows
    colourings = []
    for label in dataset.labels:
        numbers = _read_continuous_label(dataset, label)
        if numbers is not None:
            colourings.append(_describe_numbers(label, numbers[rows]))
        else:
            colourings.append(_describe_classes(label, dataset.get_label(label).to_pandas(), rows))
    colourings.append(_describe_numbers("length", dataset.lengths[rows]))
    coordinates = survey.protein_map.coordinates.astype(float)
    coordinates = (coordinates - coordinates.min(axis=0) + 1e-9) / (np.ptp(coordinates, axis=0) + 2e-9)
    table = dataset.take(rows).table
    return {
        "name": dataset.name,
        "ids": table["id"].to_pylist(),
        "descriptions": [text[: 2 * MAX_LABEL_LENGTH] for text in table["description"].fill_null("").to_pylist()],
        "points": coordinates.round(4).tolist(),
        "colourings": colourings,
        "otherColour": GREY,
    }


def _describe_numbers(name: str, numbers: NDArray[Any]) -> dict[str, Any]:
    return {"name": name, "values": [None if np.isnan(number) else number for number in numbers.tolist()]}


def _describe_classes(name: str, values: pd.Series, rows: NDArray[np.int64]) -> dict[str, Any]:
    """The most frequent classes get a colour each, as in their bar plot."""
    classes = list(values.value_counts().index[: len(COLOUR_CYCLE)])
    colours = assign_colours(classes)
    texts = [None if pd.isna(value) else shorten_label(value, MAX_LABEL_LENGTH) for value in values.iloc[rows]]
    legend = [[shorten_label(value, MAX_LABEL_LENGTH), colours[value]] for value in classes]
    return {"name": name, "values": texts, "legend": legend}
