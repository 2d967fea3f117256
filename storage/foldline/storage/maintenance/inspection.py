"""Summaries of what a store and its datasets contain, and where it came from."""

import pyarrow.compute as pc

from foldline.schemas.store_results import DatasetDescription, SectionSize, StoreDescription
from foldline.storage.commit_log import STORE_FORMAT, Catalog
from foldline.storage.dataset_layout import DATASET_FILES_SECTION
from foldline.storage.datasets import DATASETS_SECTION
from foldline.storage.features import EXTRACTORS_SECTION, FEATURE_SECTION_PREFIX
from foldline.storage.models import MODELS_SECTION
from foldline.storage.object_store import StoredFile
from foldline.storage.predictions import PREDICTORS_SECTION
from foldline.storage.runs import RUNS_SECTION
from foldline.storage.store import Store

MAX_LISTED_CLASSES = 30

_LINEAGE_FIELDS = ("sources", "dataset", "recipe", "features", "created", "user")


def describe_store(store: Store) -> StoreDescription:
    """Return the size of each section of ``store``, and what each dataset version, run and model was made from."""
    store.check_exists()
    catalog = store.commit_log.read_catalog()
    files_by_section: dict[str, set[StoredFile]] = {}
    for section, _, entry in catalog.list_entries():
        if entry.files:
            name = DATASETS_SECTION if section == DATASET_FILES_SECTION else section
            files_by_section.setdefault(name, set()).update(entry.files.values())
    sections: list[SectionSize] = []
    for section, files in sorted(files_by_section.items()):
        size = sum(file.size for file in files)
        sections.append(
            {"section": section, "files": len(files), "bytes": size, "holds": _describe_section(catalog, section)}
        )
    lineage = []
    for section in (DATASETS_SECTION, RUNS_SECTION, MODELS_SECTION):
        for key, entry in catalog[section].items():
            fields = {name: entry.info[name] for name in _LINEAGE_FIELDS if name in entry.info}
            lineage.append({"section": section, "name": key, **fields})
    return {
        "url": store.object_store.url,
        "format": store.commit_log.read_format() or STORE_FORMAT,
        "commits": catalog.commit_number,
        "bytes": sum(section["bytes"] for section in sections),
        "sections": sections,
        "lineage": lineage,
    }


def describe_dataset(store: Store, reference: str) -> DatasetDescription:
    """Return the metadata of the dataset ``reference`` in ``store``, with the sizes of each label's largest classes."""
    dataset = store.datasets.open(reference)
    info = store.datasets.get_entry(dataset.reference).info
    classes = {}
    for name in dataset.labels:
        counts = pc.value_counts(dataset.get_label(name).drop_null()).sort("descending", by="counts")
        classes[name] = {row["values"]: row["counts"] for row in counts[:MAX_LISTED_CLASSES].to_pylist()}
    return {
        "name": dataset.name,
        "version": dataset.version,
        "proteins": info["proteins"],
        "residues": info["residues"],
        "labels": info["labels"],
        "inputs": info["inputs"],
        "created": info["created"],
        "user": info["user"],
        "sources": info.get("sources", []),
        "versions": [entry.info["version"] for entry in store.datasets.list_versions(dataset.name)],
        "classes": classes,
    }


def _describe_section(catalog: Catalog, section: str) -> str:
    """Name the extractor or the model whose outputs a section has."""
    extractor = catalog[EXTRACTORS_SECTION].get(section.removeprefix(FEATURE_SECTION_PREFIX))
    if extractor is not None:
        return f"{extractor.info['spec']}, from {extractor.info['input']}"
    predictor = catalog[PREDICTORS_SECTION].get(section)
    return ", ".join(predictor.info["models"]) if predictor else ""
