"""Divide proteins into blocks, such that every outer and inner training set is a union of blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foldline.learn.splitters import assign_folds
from foldline.schemas.arrays import Int64Array

MAX_INNER_FOLDS = 5
"""Each block costs one Gram matrix in memory, so a recipe's ``inner_folds`` is capped here."""

_UNUSED = 0
_TRAINING = 1
_VALIDATION = 2


class BlockPlan(NamedTuple):
    """The blocks of some cross-validation folds."""

    blocks: Int64Array
    """Each protein's block, or -1 if no fold trains on it."""
    inner_folds: list[list[list[int]]]
    """For each outer fold, the blocks of each of its inner folds. The first inner fold is used for tuning."""


def plan_blocks(
    training_rows: Sequence[Int64Array],
    validation_rows: Sequence[Int64Array],
    groups: Int64Array,
    inner_fold_count: int,
    seed: int,
) -> BlockPlan:
    """Plan the blocks of several outer folds.

    In k-fold cross-validation the blocks are the outer test sets, which then serve as each other's inner folds.

    Parameters
    ----------
    training_rows
        The training proteins of each outer fold.
    validation_rows
        The subset of them that is designated for tuning; may be empty.
    groups
        Each protein's group. Subdividing a set of proteins never splits a group.
    inner_fold_count
        The maximum number of inner folds, besides the validation set.
    seed
        The seed of the subdivision.

    Returns
    -------
    BlockPlan

    Examples
    --------
    >>> rows = np.arange(4)
    >>> plan = plan_blocks([np.delete(rows, row) for row in rows], [rows[:0]] * 4, rows, 3, seed=0)
    >>> plan.blocks.tolist(), plan.inner_folds[0]
    ([0, 1, 2, 3], [[1], [2], [3]])
    """
    inner_fold_count = min(inner_fold_count, MAX_INNER_FOLDS)
    roles = np.full((len(groups), len(training_rows)), _UNUSED, np.int8)
    for fold_index, (training, validation) in enumerate(zip(training_rows, validation_rows, strict=True)):
        roles[training, fold_index] = _TRAINING
        roles[validation, fold_index] = _VALIDATION
    block_size = max(1, (roles == _TRAINING).sum(axis=0).min()) / inner_fold_count

    blocks = np.full(len(groups), -1)
    for signature in np.unique(roles[roles.any(axis=1)], axis=0):
        rows = np.flatnonzero((roles == signature).all(axis=1))
        block_count = (
            1 if _VALIDATION in signature else int(np.clip(round(len(rows) / block_size), 1, inner_fold_count))
        )
        blocks[rows] = blocks.max() + 1 + assign_folds(np.zeros(len(rows), np.int64), groups[rows], block_count, seed)

    inner_folds = []
    for fold_roles in roles.T:
        validation_blocks = np.unique(blocks[fold_roles == _VALIDATION]).tolist()
        merged = _merge_blocks(blocks[fold_roles == _TRAINING], inner_fold_count)
        inner_folds.append([members for members in [validation_blocks, *merged] if members])
    return BlockPlan(blocks, inner_folds)


def _merge_blocks(protein_blocks: Int64Array, count: int) -> list[list[int]]:
    """Distribute blocks over ``count`` inner folds of similar size: the largest first, each to the smallest fold."""
    blocks, sizes = np.unique(protein_blocks, return_counts=True)
    members: list[list[int]] = [[] for _ in range(count)]
    totals = np.zeros(count, np.int64)
    for index in np.argsort(-sizes, kind="stable"):
        members[totals.argmin()].append(int(blocks[index]))
        totals[totals.argmin()] += sizes[index]
    return members
