"""The results of the operations on a store and its datasets. Their keys are those of the commands' JSON output."""

from typing import Any, NotRequired, TypedDict


class DatasetDescription(TypedDict):
    """A dataset version. ``inputs`` counts the proteins with each input; ``classes`` has each label's largest."""

    name: str
    version: int
    proteins: int
    residues: int
    labels: list[str]
    inputs: dict[str, int]
    created: str
    user: str
    sources: list[str]
    versions: list[int]
    classes: dict[str, dict[str, int]]


class ExtractedFamily(TypedDict):
    """One family of an extraction: its spec, its width, its proteins computed and reused, and its key in the store."""

    features: str
    size: int
    computed: int
    reused: int
    key: str


class ExtractionSummary(TypedDict):
    """An extraction. ``computed`` is the largest number of proteins that any family computed."""

    dataset: str
    proteins: int
    computed: int
    families: list[ExtractedFamily]


class SectionSize(TypedDict):
    """The files of one catalog section. ``holds`` names the extractor or model whose outputs they are."""

    section: str
    files: int
    bytes: int
    holds: str


class StoreDescription(TypedDict):
    """A store. ``lineage`` says what each dataset version, run and model was made from."""

    url: str
    format: int
    commits: int
    bytes: int
    sections: list[SectionSize]
    lineage: list[dict[str, Any]]


class DamagedFile(TypedDict):
    """A missing or altered file. ``remedy`` is what to do or, if ``repaired``, what was done."""

    file: str
    repaired: bool
    remedy: str


class VerificationResult(TypedDict):
    """A verification. ``ok`` is true if no damage remains."""

    ok: bool
    files: int
    damaged: list[DamagedFile]


class CompactionResult(TypedDict):
    """A compaction. ``freed_bytes`` is the store's size before it less its size afterwards, and may be negative."""

    merged_files: int
    merged_into: int
    removed_files: int
    removed_bytes: int
    freed_bytes: int
    purged_sequences: NotRequired[int]
    purged_inputs: NotRequired[int]
    purged_features: NotRequired[int]
    purged_predictions: NotRequired[int]
