"""The jobs that verify and compact a store."""

from functools import partial

from foldline.jobs.ingest.deduplication import rebuild_sequence_index
from foldline.jobs.runner import Runner
from foldline.schemas.options.store import CompactOptions, VerifyOptions
from foldline.schemas.store_results import CompactionResult, VerificationResult
from foldline.storage.maintenance.compaction import merge_small_files
from foldline.storage.maintenance.garbage import delete_unused_files
from foldline.storage.maintenance.purge import purge_unreferenced_rows
from foldline.storage.maintenance.verification import verify_store
from foldline.storage.store import Store

_SECONDS_PER_HOUR = 3600


def run_verification(store: Store, runner: Runner, options: VerifyOptions) -> VerificationResult:
    """Verify ``store`` as ``options`` say, checking its files on the workers of ``runner``."""
    store.check_exists()
    return verify_store(store, options.repair, partial(runner.map, title="Verifying"))


def run_compaction(store: Store, runner: Runner, options: CompactOptions) -> CompactionResult:
    """Purge if requested, merge small files, and delete unused ones.

    Parameters
    ----------
    store : Store
        The store.
    runner : Runner
        Where the sequence index is rebuilt.
    options : CompactOptions
        The grace period, and whether to purge.

    Returns
    -------
    CompactionResult
    """
    store.check_exists()
    initial_size = _measure_size(store)
    with runner.progress("Compacting", None):
        purge_counts = purge_unreferenced_rows(store) if options.purge else None
        merged_count, output_count = merge_small_files(store)
    rebuild_sequence_index(store, runner)
    grace_seconds = options.grace_hours * _SECONDS_PER_HOUR
    removed_count, removed_bytes = delete_unused_files(store, grace_seconds, include_recent=options.purge)
    result: CompactionResult = {
        "merged_files": merged_count,
        "merged_into": output_count,
        "removed_files": removed_count,
        "removed_bytes": removed_bytes,
        "freed_bytes": initial_size - _measure_size(store),
    }
    if purge_counts is not None:
        result["purged_sequences"] = purge_counts.sequences
        result["purged_inputs"] = purge_counts.inputs
        result["purged_features"] = purge_counts.features
        result["purged_predictions"] = purge_counts.predictions
    return result


def _measure_size(store: Store) -> int:
    return sum(status.size for status in store.object_store.list_files().values())
