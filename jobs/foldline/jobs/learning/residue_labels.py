"""Per-residue labels that come from other data of a dataset: its DSSP input, and its mask."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from foldline.learn.tasks.base import Target
from foldline.schemas.alphabets import SS8_TO_SS3
from foldline.storage.datasets import Dataset
from foldline.storage.store import Store

MASK_LABEL = "mask"


def read_dssp_labels(store: Store, dataset: Dataset, target: str) -> list[str]:
    """Read the true secondary structure of each protein.

    Parameters
    ----------
    store
        The store that holds the dataset.
    dataset
        The proteins, all of which must have the input ``dssp``.
    target
        ``"ss8"`` for the states as they were ingested, or ``"ss3"`` to reduce them to three.

    Returns
    -------
    list of str
        One character for each residue, with ``?`` where the state is unknown.
    """
    proteins = store.read_proteins(dataset, "dssp", f"the target {target}")
    assert proteins.dssp is not None
    states = proteins.dssp.tobytes().decode("ascii")
    if target == "ss3":
        states = states.translate(SS8_TO_SS3)
    return [states[start:stop] for start, stop in pairwise(proteins.offsets.tolist())]


def apply_mask(target: Target, datasets: Sequence[Dataset]) -> Target:
    """Mark as unknown the residues that the label ``mask`` (biotrainer's ``MASK``) excludes.

    Parameters
    ----------
    target
        A per-residue target of the proteins of ``datasets``, in order.
    datasets
        A protein's ``mask`` applies if it has one ``0`` or ``1`` for each residue.

    Returns
    -------
    Target
        The target without the residues whose mask is ``0``.
    """
    if target.name == MASK_LABEL:
        return target
    masks = []
    for dataset in datasets:
        labels = dataset.get_label(MASK_LABEL).to_pylist() if MASK_LABEL in dataset.labels else [None] * len(dataset)
        for label, length in zip(labels, dataset.lengths.tolist(), strict=True):
            mask = (label or "").replace(";", "")
            masks.append(mask if len(mask) == length and not mask.strip("01") else "1" * length)
    is_included = np.frombuffer("".join(masks).encode("ascii"), "S1") == b"1"
    values = target.values.copy()
    values[~is_included] = -1 if target.classes else np.nan
    return replace(target, values=values, is_known=target.is_known & is_included)
