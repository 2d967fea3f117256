"""The ``cluster`` job: a table of homology clusters, and a non-redundant set of representatives."""

import logging

import numpy as np
import pandas as pd

from foldline.formats.annotation_output import format_fasta_record
from foldline.formats.io.output import check_writable, infer_output_format, open_output
from foldline.formats.table_output import write_frame
from foldline.jobs.homology import get_cluster_ids
from foldline.jobs.runner import Runner
from foldline.schemas.options.homology import ClusterOptions
from foldline.storage.datasets import Dataset
from foldline.storage.store import Store

logger = logging.getLogger("foldline")


def list_clusters(store: Store, runner: Runner, options: ClusterOptions) -> pd.DataFrame:
    """Cluster a dataset, and write the requested files.

    Parameters
    ----------
    store : Store
        The dataset's store.
    runner : Runner
        Runs the comparisons.
    options : ClusterOptions
        The dataset, the identity threshold and the outputs.

    Returns
    -------
    pandas.DataFrame
        A row per protein, in the dataset's order: ``id``, ``cluster`` (numbered from 1 in order of appearance) and
        ``representative`` (the id of the cluster's longest protein, or of the first of those).
    """
    if options.output is not None:
        infer_output_format(options.output)
    if options.representatives is not None:
        check_writable(options.representatives)
    dataset = store.datasets.open(options.dataset)
    cluster_ids = get_cluster_ids(store, runner, dataset, options.identity)
    rows_by_length = np.argsort(-dataset.lengths, kind="stable")
    _, first_indices, cluster_sizes = np.unique(cluster_ids[rows_by_length], return_index=True, return_counts=True)
    representatives = dataset.take(rows_by_length[first_indices])
    table = pd.DataFrame(
        {
            "id": dataset.table["id"].to_pandas(),
            "cluster": cluster_ids + 1,
            "representative": representatives.table["id"].take(cluster_ids).to_pandas(),
        }
    )
    logger.info(
        "%s: %s proteins in %s clusters at %g%% identity; the largest has %s",
        dataset.reference,
        f"{len(dataset):,}",
        f"{len(cluster_sizes):,}",
        100 * options.identity,
        f"{cluster_sizes.max(initial=0):,}",
    )
    if options.output is not None:
        write_frame(table, options.output)
    if options.representatives is not None:
        _write_fasta(store, representatives, options.representatives)
    return table


def _write_fasta(store: Store, dataset: Dataset, path: str) -> None:
    ids = dataset.table["id"].to_pylist()
    descriptions = dataset.table["description"].fill_null("").to_pylist()
    sequences = store.read_proteins(dataset).sequences()
    with open_output(path) as stream:
        for record in map(format_fasta_record, ids, descriptions, sequences):
            stream.write(record.encode())
