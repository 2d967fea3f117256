"""Record and read the origins of stored inputs.

A segment's ``origin`` column holds display text. The catalog maps the text of each search to its structured value.
"""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from foldline.jobs.profiles.makers import RowOrigin
from foldline.schemas.alphabets import InputKind
from foldline.schemas.provenance import Origin, dump_origin, load_origin
from foldline.storage.commit_log import Catalog, Change, Entry
from foldline.storage.datasets import Dataset
from foldline.storage.segments import NO_SEGMENT, Segment, get_segment_section
from foldline.storage.store import Store

ORIGINS_SECTION = "input-origins"
_NO_HITS_SUFFIXES = {"pssm": "; no hits: BLOSUM62", "go": "; no hits with GO"}


def format_row_origin(kind: InputKind, row_origin: RowOrigin) -> str:
    """Return the text that the ``origin`` column shows for ``row_origin`` of the input ``kind``."""
    return str(row_origin.origin) + ("" if row_origin.has_hits else _NO_HITS_SUFFIXES[kind])


def plan_origin_record(kind: InputKind, row_origin: RowOrigin) -> Change:
    """Return the catalog change that records ``row_origin`` of the input ``kind`` under its text."""
    info = {"origin": dump_origin(row_origin.origin), "has_hits": row_origin.has_hits}
    return Change(ORIGINS_SECTION, format_row_origin(kind, row_origin), Entry(info))


def get_row_origin(catalog: Catalog, text: str) -> RowOrigin:
    """Look up the value of an ``origin`` column.

    Parameters
    ----------
    catalog : Catalog
        The store's catalog.
    text : str
        The column's value.

    Returns
    -------
    RowOrigin
    """
    entry = catalog[ORIGINS_SECTION].get(text)
    if entry is not None:
        return RowOrigin(load_origin(entry.info["origin"]), entry.info["has_hits"])
    # Ingested inputs have only text, as have searches that version 0.1 stored.
    return RowOrigin(load_origin(text), not text.endswith(tuple(_NO_HITS_SUFFIXES.values())))


def read_row_origins(store: Store, dataset: Dataset, kind: InputKind) -> NDArray[np.object_]:
    """Read the origin of each protein's input.

    Parameters
    ----------
    store : Store
        The dataset's store.
    dataset : Dataset
        The proteins.
    kind : str
        The kind of input, other than ``sequence``.

    Returns
    -------
    numpy.ndarray
        A ``RowOrigin`` for each protein, or None where the input is missing.
    """
    catalog = store.commit_log.read_catalog()
    pointers = dataset.get_pointers(kind)
    row_origins = np.full(len(dataset), None, object)
    for segment_id, positions in pointers.group_by_segment():
        if segment_id == NO_SEGMENT:
            continue
        texts = catalog[get_segment_section(kind)][str(segment_id)].info["origins"]
        origin_by_text = {text: get_row_origin(catalog, text) for text in texts}
        if len(texts) > 1:
            segment = Segment.from_catalog(store.object_store, catalog, kind, segment_id)
            texts = segment.read_table(pointers.rows[positions])["origin"].to_pylist()
        row_origins[positions] = [origin_by_text[text] for text in texts]
    return row_origins


def list_input_origins(store: Store, dataset: Dataset, kind: InputKind) -> list[Origin]:
    """List the distinct origins of a dataset's input.

    Parameters
    ----------
    store : Store
        The dataset's store.
    dataset : Dataset
        The proteins.
    kind : str
        The kind of input. ``sequence`` has no origins.

    Returns
    -------
    list of SearchProvenance or str
        The most frequent first.
    """
    if kind == "sequence":
        return []
    counts = Counter(row.origin for row in read_row_origins(store, dataset, kind) if row is not None)
    return [origin for origin, _ in counts.most_common()]
