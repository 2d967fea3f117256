"""The tables of a run's grid search and feature rankings."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from foldline.jobs.learning.grids import TOP, Grid, Tuning
from foldline.learn.metrics import LOSS_METRICS
from foldline.schemas.arrays import Int64Array
from foldline.schemas.families import Extractor, get_column_names
from foldline.schemas.recipes import Recipe

Tables = dict[str, pd.DataFrame]


def tabulate_tuning(grid: Grid, tunings: Sequence[Tuning], metric: str) -> tuple[dict[str, Any], Tables]:
    """Summarise the grid searches of all folds.

    Parameters
    ----------
    grid : Grid
    tunings : sequence of Tuning
        One per fold.
    metric : str
        The metric of the scores. A loss, which the search negated, is shown with its own sign.

    Returns
    -------
    point : dict
        The grid point that most folds chose.
    tables : dict of DataFrame
        If there was a search, ``grid`` with each point's mean score; and, if it varied the number of features,
        ``top_k`` with the best score for each number.
    """
    choice_counts = np.bincount([tuning.chosen_index for tuning in tunings], minlength=len(grid.points))
    point = grid.points[int(choice_counts.argmax())]
    fold_scores = [tuning.scores for tuning in tunings if tuning.scores is not None]
    if not fold_scores:
        return point, {}
    scores = np.concatenate(fold_scores)
    columns = {}
    for name, axis in grid.axes.items():
        values = [grid_point[name] for grid_point in grid.points]
        is_numeric = all(isinstance(value, int | float) and not isinstance(value, bool) for value in axis)
        columns[name] = values if is_numeric else list(map(str, values))  # a stored column has one type
    table = pd.DataFrame({**columns, "score": scores.mean(axis=0), "chosen": choice_counts})
    tables = {"grid": table}
    if len(grid.axes.get(TOP, ())) > 1:
        best_points = table["score"].fillna(-np.inf).groupby(table[TOP]).idxmax().to_numpy()
        curve = table.loc[best_points, [TOP, "score"]].assign(score_sd=scores[:, best_points].std(axis=0))
        tables["top_k"] = curve.reset_index(drop=True)
    if metric in LOSS_METRICS:
        tables = {name: one.assign(score=-one["score"]) for name, one in tables.items()}
    return point, tables


def tabulate_rankings(
    recipe: Recipe,
    extractors: Sequence[Extractor],
    rankings: Sequence[Int64Array],
    top: int,
    overall_ranking: Int64Array | None = None,
) -> Tables:
    """Summarise the feature rankings of all folds.

    Parameters
    ----------
    recipe : Recipe
    extractors : sequence of Extractor
    rankings : sequence of ndarray
        Each fold's columns, best first. A column that is missing was constant, and ranks last.
    top : int
        The number of features that count as selected.
    overall_ranking : ndarray of int, optional
        The order of the table. By default, that of the mean rank.

    Returns
    -------
    dict of DataFrame
        ``ranking``, with a row per feature, and ``families``, with the number selected from each family.
    """
    all_rankings = [*rankings] if overall_ranking is None else [*rankings, overall_ranking]
    column_count = 1 + max(int(columns.max(initial=0)) for columns in all_rankings)
    names, families = _name_columns(recipe, extractors, column_count)
    ranks = np.full((len(rankings), len(names)), len(names))
    for fold_index, columns in enumerate(rankings):
        ranks[fold_index, columns] = np.arange(1, len(columns) + 1)
    order = np.argsort(ranks.mean(axis=0), kind="stable")
    if overall_ranking is not None:
        order = np.concatenate([overall_ranking, order[~np.isin(order, overall_ranking)]])
    ranking = {
        "rank": np.arange(1, len(order) + 1),
        "feature": [names[column] for column in order],
        "family": [families[column] for column in order],
        "mean_rank": ranks.mean(axis=0)[order],
        "selected": (ranks <= top).mean(axis=0)[order],
    }
    selected_counts = Counter(families[column] for column in order[:top])
    family_rows = [(family, size, selected_counts[family]) for family, size in Counter(families).items()]
    return {
        "ranking": pd.DataFrame(ranking),
        "families": pd.DataFrame(family_rows, columns=["family", "features", "selected"]),
    }


def _name_columns(recipe: Recipe, extractors: Sequence[Extractor], column_count: int) -> tuple[list[str], list[str]]:
    """Return the name and family of each stored column, then of the fitted steps' columns up to ``column_count``."""
    names = get_column_names(extractors)
    families = []
    for extractor in extractors:
        families += [extractor.spec] * len(extractor.columns)
    step_name = "+".join(step.name for step in recipe.steps)
    for number in range(1, column_count - len(names) + 1):
        names.append(f"{step_name}_{number}")
        families.append(step_name)
    return names, families
