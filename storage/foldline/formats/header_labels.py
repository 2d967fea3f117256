"""Labels in FASTA headers, as iLearn and biotrainer write them."""

import re

from foldline.formats.records import SequenceRecords

_ILEARN_ID = re.compile(r".+\|([^|]+)\|(training|testing)")
_BIOTRAINER_ATTRIBUTE = re.compile(r"(?:^|\s+)(TARGET|SET|VALIDATION|MASK|INTERACTOR)=(\S*)")
_BIOTRAINER_LABELS = {"TARGET": "target", "SET": "split", "MASK": "mask", "INTERACTOR": "interactor"}


def extract_header_labels(records: SequenceRecords) -> None:
    """Add the labels of ``>id|label|training`` and ``>id TARGET=label SET=train`` headers to ``records``.

    iLearn's give ``label`` and ``split``, and the id stays complete. biotrainer's give ``target`` and ``split``,
    and are removed from the description.

    Parameters
    ----------
    records : SequenceRecords
        The records, which are modified.
    """
    labels_by_row: dict[int, dict[str, str]] = {}
    all_ids = "\n".join(records.ids)
    if "|training" in all_ids or "|testing" in all_ids:
        for row, record_id in enumerate(records.ids):
            match = _ILEARN_ID.fullmatch(record_id)
            if match:
                labels_by_row[row] = {"label": match[1], "split": match[2]}
    if "ET=" in "\n".join(records.descriptions):  # the ending of both TARGET= and SET=
        for row, description in enumerate(records.descriptions):
            labels = parse_biotrainer_labels(description)
            if labels:
                labels_by_row[row] = labels
                records.descriptions[row] = _BIOTRAINER_ATTRIBUTE.sub("", description).strip()
    records.set_labels(labels_by_row)


def parse_biotrainer_labels(description: str) -> dict[str, str]:
    """Parse the attributes of a biotrainer header.

    Parameters
    ----------
    description : str
        The header after the id.

    Returns
    -------
    dict of str to str
        Values by label name.

    Examples
    --------
    >>> parse_biotrainer_labels("TARGET=a SET=train VALIDATION=True")
    {'target': 'a', 'split': 'validation'}
    """
    attributes = dict(_BIOTRAINER_ATTRIBUTE.findall(description))
    if attributes.pop("VALIDATION", "").lower() == "true":
        attributes["SET"] = "validation"
    return {_BIOTRAINER_LABELS[key]: value for key, value in attributes.items()}
