"""What an ingest reports."""

from collections.abc import Mapping
from typing import TypedDict

from foldline.jobs.inputs.reader import logger
from foldline.schemas.errors import format_names


class IngestSummary(TypedDict):
    """The result of an ingest.

    Attributes
    ----------
    dataset : str
        The newest version, as ``NAME@VERSION``.
    name : str
    version : int
    changed : bool
        A new version was committed.
    proteins, residues : int
        The dataset's totals.
    added : int
        The number of new ids.
    new_sequences : int
        The number of known ids that got another sequence.
    dropped : dict of str to int
        By input, how many of those lost it.
    labels : list of str
        The dataset's labels.
    unlabelled : dict of str to int
        For each label that was ingested, the number of proteins without it.
    renamed_labels : dict of str to str
        The stored name of each label whose own name is reserved.
    repeated : int
        The number of records that repeat an earlier one.
    joined, joined_by_sequence : dict of str to int
        By input, the number of proteins that received it, and of those that no file named.
    without_go : int
        The number of proteins that the GO files do not name.
    unmatched : dict of str to int
        By option, the number of keys that name no protein.
    ignored_files : int
        The number of members of directories and archives that have no requested format.
    notices : dict of str to int
        How often each interpretation was made, such as the removal of end groups.
    skipped : list of str
        The error of each record that ``skip_invalid`` left out.
    """

    dataset: str
    name: str
    version: int
    changed: bool
    proteins: int
    residues: int
    added: int
    new_sequences: int
    dropped: dict[str, int]
    labels: list[str]
    unlabelled: dict[str, int]
    renamed_labels: dict[str, str]
    repeated: int
    joined: dict[str, int]
    joined_by_sequence: dict[str, int]
    without_go: int
    unmatched: dict[str, int]
    ignored_files: int
    notices: dict[str, int]
    skipped: list[str]


def log_summary(summary: IngestSummary, unmatched: Mapping[str, list[str]]) -> None:
    """Log an ingest's result.

    Parameters
    ----------
    summary : IngestSummary
        The result.
    unmatched : mapping of str to list of str
        By option, the keys that name no protein.
    """
    change = f"{summary['added']:,} added" if summary["changed"] else "nothing changed"
    message = f"{summary['dataset']}: {summary['proteins']:,} proteins ({change}), {summary['residues']:,} residues"
    logger.info("%s", f"{message}; labels: {format_names(summary['labels'])}" if summary["labels"] else message)
    for option, count in summary["joined"].items():
        by_sequence_count = summary["joined_by_sequence"].get(option)
        detail = f", {by_sequence_count:,} by sequence, not name" if by_sequence_count else ""
        logger.info("`%s`: joined to %s proteins%s", option, f"{count:,}", detail)
    for option, keys in unmatched.items():
        if keys:
            logger.info("`%s`: %s left out, as no protein has the id (%s)", option, len(keys), format_names(keys, 5))
    for label, stored_name in summary["renamed_labels"].items():
        logger.info("The column %r is stored as the label %r", label, stored_name)
    counts = {f"Proteins with no {label!r}": count for label, count in summary["unlabelled"].items()}
    counts["Proteins that the GO files do not name"] = summary["without_go"]
    counts["Records that repeat an earlier one, stored once"] = summary["repeated"]
    counts["Invalid records or files, left out"] = len(summary["skipped"])
    for description, count in counts.items():
        if count:
            logger.info("%s: %s", description, f"{count:,}")
    if summary["new_sequences"]:
        dropped = ", ".join(f"{count:,} {kind}" for kind, count in summary["dropped"].items()) or "none"
        logger.warning("Ids with a new sequence: %s; stale inputs dropped: %s", summary["new_sequences"], dropped)
