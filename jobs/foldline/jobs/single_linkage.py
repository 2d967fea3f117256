"""Single-linkage clustering on the workers, in rounds.

Each round's tasks start from the clusters of the rounds before, and skip pairs that are already in one cluster. The
tasks depend on the sequences alone, so the result is the same on any number of workers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldline.jobs.runner import Runner
from foldline.schemas.proteins import split_into_batches
from foldline.search.disjoint_sets import flatten_forest, list_new_links, merge_pairs
from foldline.search.encoding import EncodedSequences, encode_sequences
from foldline.search.linkage import ComparisonTile, LinkageState, link_peptide_tile, link_protein_tile
from foldline.search.peptides import MAX_PEPTIDE_LENGTH, estimate_background, merge_peptide_links
from foldline.search.prefilter import NO_GROUP
from foldline.search.variant_groups import (
    MEMBER,
    MIN_GROUP_SIZE,
    REPRESENTATIVE,
    assign_representatives,
    link_variant_group,
)

MAX_WINDOW_LENGTH = 4000
"""An alignment's memory grows with the product of the lengths, so longer sequences are compared in windows."""
MIN_BLOCK_RESIDUES = 100_000
MAX_BLOCK_RESIDUES = 3_000_000
"""A task indexes one block of targets, at 16 bytes per residue and seed pattern."""
QUERY_BLOCKS_PER_TILE = 12
GROUP_TASK_RESIDUES = 500_000
MAX_GROUPING_ROUNDS = 5

_TITLE = "Finding homologs"


def link_homologs(runner: Runner, sequences: Sequence[str], min_identity: float) -> NDArray[np.int64]:
    """Compute the connected components of the homologous pairs.

    Parameters
    ----------
    runner : Runner
        Runs the prefilter and the alignments.
    sequences : sequence of str
        At least one sequence.
    min_identity : float
        The identity threshold.

    Returns
    -------
    numpy.ndarray
        A non-negative label per sequence, which is equal within a component.
    """
    windows = [(window, source) for source, sequence in enumerate(sequences) for window in _split_windows(sequence)]
    windows.sort(key=lambda item: -len(item[0]))
    sources = np.array([source for _, source in windows])
    _, first_windows = np.unique(sources, return_index=True)
    state = LinkageState(cluster_ids=first_windows[sources], group_ids=np.full(len(windows), NO_GROUP))
    encoded = encode_sequences([window for window, _ in windows])
    shared_sequences = runner.broadcast(encoded)
    _link_variants(runner, shared_sequences, encoded.lengths, state, min_identity)
    _link_peptides(runner, shared_sequences, encoded, state, min_identity)
    for tiles in _plan_rounds(encoded.lengths, 0):
        shared = [shared_sequences, _broadcast_snapshot(runner, state), min_identity]
        for links in runner.map(link_protein_tile, tiles, *shared, title=_TITLE):
            merge_pairs(state.cluster_ids, links)
    return np.asarray(state.cluster_ids[first_windows])


def _split_windows(sequence: str) -> list[str]:
    """Split a long sequence into windows that overlap by at least half."""
    last_start = max(0, len(sequence) - MAX_WINDOW_LENGTH)
    starts = [*range(0, last_start, MAX_WINDOW_LENGTH // 2), last_start]
    return [sequence[start : start + MAX_WINDOW_LENGTH] for start in starts]


def _broadcast_snapshot(runner: Runner, state: LinkageState) -> Any:
    """Copy the state for a round's tasks, because the driver updates it while they run."""
    return runner.broadcast(LinkageState(state.cluster_ids.copy(), state.group_ids.copy()))


def _plan_rounds(lengths: NDArray[np.int64], first_sequence: int) -> list[list[ComparisonTile]]:
    """Tile the triangle of pairs. Blocks on the diagonal go first, because homologs tend to have similar lengths."""
    block_residues = np.clip(lengths[first_sequence:].sum() / 4, MIN_BLOCK_RESIDUES, MAX_BLOCK_RESIDUES)
    blocks = split_into_batches(lengths[first_sequence:], block_residues + MAX_WINDOW_LENGTH, len(lengths))
    bounds = [first_sequence, *(first_sequence + block.stop for block in blocks)]
    diagonal_tiles = []
    other_tiles = []
    for block in range(len(blocks)):
        targets = (bounds[block], bounds[block + 1])
        diagonal_tiles.append(ComparisonTile(*targets, *targets))
        for query_block in range(block + 1, len(blocks), QUERY_BLOCKS_PER_TILE):
            stop_block = min(query_block + QUERY_BLOCKS_PER_TILE, len(blocks))
            other_tiles.append(ComparisonTile(*targets, bounds[query_block], bounds[stop_block]))
    return [tiles for tiles in (diagonal_tiles, other_tiles) if tiles]


def _link_peptides(
    runner: Runner, shared_sequences: Any, sequences: EncodedSequences, state: LinkageState, min_identity: float
) -> None:
    """Link peptides by their overlaps: first the certain pairs, then the others by ascending E-value."""
    first_peptide = int(np.count_nonzero(sequences.lengths > MAX_PEPTIDE_LENGTH))
    if len(sequences.lengths) - first_peptide < 2:
        return
    background = estimate_background(sequences, first_peptide)
    pair_blocks = []
    evalue_blocks = []
    for tiles in _plan_rounds(sequences.lengths, first_peptide):
        shared = [shared_sequences, _broadcast_snapshot(runner, state), min_identity, background]
        for links, pairs, evalues in runner.map(link_peptide_tile, tiles, *shared, title=_TITLE):
            merge_pairs(state.cluster_ids, links)
            pair_blocks.append(pairs)
            evalue_blocks.append(evalues)
    evalues = np.concatenate(evalue_blocks)
    order = np.argsort(evalues, kind="stable")
    merge_peptide_links(state.cluster_ids, np.concatenate(pair_blocks)[order], evalues[order])
    flatten_forest(state.cluster_ids)


def _link_variants(
    runner: Runner, shared_sequences: Any, lengths: NDArray[np.int64], state: LinkageState, min_identity: float
) -> None:
    """Link close homologs to their representatives, and record the large variant groups in ``state``."""
    members = np.arange(len(lengths))
    for _ in range(MAX_GROUPING_ROUNDS):
        if len(members) <= MIN_GROUP_SIZE:
            return
        (assignments,) = runner.map(assign_representatives, [members], shared_sequences, title=_TITLE)
        assignments = assignments[np.argsort(assignments[:, REPRESENTATIVE], kind="stable")]
        _, group_starts, group_sizes = np.unique(assignments[:, REPRESENTATIVE], return_index=True, return_counts=True)
        groups = np.split(assignments, group_starts[1:])
        group_residues = group_sizes * lengths[assignments[group_starts, REPRESENTATIVE]]
        tasks = [groups[batch] for batch in split_into_batches(group_residues, GROUP_TASK_RESIDUES)]
        shared = [shared_sequences, _broadcast_snapshot(runner, state), min_identity]
        for links, grouped in runner.map(_link_groups, tasks, *shared, title=_TITLE):
            merge_pairs(state.cluster_ids, links)
            state.group_ids[grouped[:, MEMBER]] = grouped[:, REPRESENTATIVE]
        # A large family whose representative was too distant gets another one in the next round.
        members = np.sort(assignments[np.repeat(group_sizes >= MIN_GROUP_SIZE, group_sizes), MEMBER])
        members = members[state.group_ids[members] == NO_GROUP]


def _link_groups(
    groups: list[NDArray[np.int64]], sequences: EncodedSequences, state: LinkageState, min_identity: float
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the new links, and the assignments of the members of variant groups."""
    parents = state.cluster_ids.copy()
    grouped = [group[link_variant_group(sequences, group, min_identity, parents)] for group in groups]
    return list_new_links(parents, state.cluster_ids), np.concatenate(grouped)
