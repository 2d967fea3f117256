"""Reads from the store, compared with pandas on the same data in CSV.

python -m tests.benchmarks.queries swissprot.fasta [DIRECTORY]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from foldline.platform import Workspace
from tests.benchmarks.timing import measure_seconds, print_markdown_table

HEADER = ["Read", "foldline, s", "`read_csv`, s", "With `usecols`", "And pyarrow's parser"]


def read_csv_ids(csv_path, columns, engine, condition):
    frame = pd.read_csv(csv_path, usecols=columns, engine=engine)
    return (frame if condition is None else frame[condition(frame)])["id"]


def measure_reads(fasta, directory):
    workspace = Workspace(directory / "store", progress=False)
    csv_path = directory / "features.csv"
    if not csv_path.exists():
        workspace.ingest("swissprot", fasta, skip_invalid=True)
        workspace.export("swissprot", "aac,dpc", csv_path)
    ids = np.random.default_rng(0).choice(workspace.dataset("swissprot")["id"], 50).tolist()
    read_features = partial(workspace.read_features, "swissprot")
    lookup_seconds = [measure_seconds(partial(read_features, "aac,dpc", ids=[id]))[0] for id in ids]
    yield "One protein, median of 50", float(np.median(lookup_seconds)), "", "", ""
    yield "One protein, slowest of 50", max(lookup_seconds), "", "", ""

    full_read_seconds, _ = measure_seconds(partial(pd.read_csv, csv_path))
    dpc_columns = ["id", *pd.read_csv(csv_path, nrows=0).filter(like="dpc_")]
    query = partial(workspace.query, "SELECT id FROM swissprot WHERE dpc_CC > 0.0101")
    cases = [
        ("Filter on `dpc_CC`", query, ["id", "dpc_CC"], lambda frame: frame["dpc_CC"] > 0.0101),
        ("All of `dpc`", partial(read_features, "dpc"), dpc_columns, None),
    ]
    for title, read_from_store, columns, condition in cases:
        store_seconds, result = measure_seconds(read_from_store, 3)
        pandas_seconds = [full_read_seconds]
        for engine in ("c", "pyarrow"):
            seconds, expected_ids = measure_seconds(partial(read_csv_ids, csv_path, columns, engine, condition))
            assert sorted(result["id"]) == sorted(expected_ids)
            pandas_seconds.append(seconds)
        yield title, store_seconds, *(f"{seconds:.1f} ({seconds / store_seconds:.0f}×)" for seconds in pandas_seconds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        working_directory = Path(sys.argv[2] if sys.argv[2:] else temporary_directory)
        print_markdown_table(HEADER, measure_reads(sys.argv[1], working_directory))
