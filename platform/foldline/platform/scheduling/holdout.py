"""Choose the proteins on which a candidate is compared with the current model."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import NDArray

MAX_SAMPLING_RATE = 0.5


def select_holdout(proteins: pd.DataFrame, fraction: float, min_clusters: int) -> NDArray[np.bool_]:
    """Select whole homology clusters that the current model has not seen, by systematic sampling within strata.

    The current model's holdout clusters stay held out. At most half of the other eligible clusters join them.

    Parameters
    ----------
    proteins
        ``id``; ``stratum``, such as the class; ``cluster``; ``is_seen``, if the current model was trained on the
        protein or a homolog; and ``was_held_out``, when that model was trained. The row order does not matter.
    fraction
        The target fraction of proteins.
    min_clusters
        The target number of clusters, if that is more.

    Returns
    -------
    ndarray of bool
        Whether each row is held out.
    """
    seen_clusters = set(proteins["cluster"][proteins["is_seen"]])
    previous_clusters = set(proteins["cluster"][proteins["was_held_out"]])
    stratum_counts: dict[int, Counter[int]] = defaultdict(Counter)
    sort_keys: dict[int, tuple[int, int]] = {}
    for protein_id, stratum, cluster in proteins[["id", "stratum", "cluster"]].itertuples(index=False):
        if cluster not in seen_clusters:
            stratum_counts[cluster][stratum] += 1
            sort_key = (stratum, xxhash.xxh3_64_intdigest(protein_id.encode()))
            sort_keys[cluster] = min(sort_key, sort_keys.get(cluster, sort_key))
    eligible_clusters = sorted(sort_keys, key=sort_keys.__getitem__)
    retained_clusters = [cluster for cluster in eligible_clusters if cluster in previous_clusters]
    new_clusters = [cluster for cluster in eligible_clusters if cluster not in previous_clusters]

    target_size = fraction * len(proteins)
    retained_size = sum(stratum_counts[cluster].total() for cluster in retained_clusters)
    new_size = sum(stratum_counts[cluster].total() for cluster in new_clusters)
    rate_for_size = (target_size - retained_size) / max(1, new_size)
    rate_for_clusters = (min_clusters - len(retained_clusters)) / max(1, len(new_clusters))
    sampling_rate = np.clip(max(rate_for_size, rate_for_clusters), 0, MAX_SAMPLING_RATE)

    training_counts = Counter(proteins["stratum"].tolist())
    selected_clusters = []
    accumulator = 0.5
    for cluster in retained_clusters + new_clusters:
        counts = stratum_counts[cluster]
        is_new = cluster not in previous_clusters
        if is_new:
            accumulator += sampling_rate
            if accumulator < 1 or counts.total() > max(1, target_size / 2):  # no cluster may dominate the holdout set
                continue
        if all(
            training_counts[stratum] > count for stratum, count in counts.items()
        ):  # every stratum stays in training
            selected_clusters.append(cluster)
            training_counts.subtract(counts)
            if is_new:
                accumulator -= 1
    return np.asarray(proteins["cluster"].isin(selected_clusters))
