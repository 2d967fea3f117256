"""The families that read a user's file. Its content becomes their settings, so a model works without the file.

The settings' keys are stored in model files and hashed into feature keys, so they must never be renamed.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foldline.features.annotations import go_terms, motifs
from foldline.features.arrays import Array
from foldline.features.column_names import convert_to_identifiers
from foldline.features.declarations import get_summary
from foldline.formats.go import Ontology, read_obo
from foldline.formats.io.documents import read_text
from foldline.formats.meme import read_meme
from foldline.formats.prosite import read_prosite
from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.errors import InputError
from foldline.schemas.families import Family, Parameter
from foldline.schemas.proteins import Proteins

PROSITE_FILENAME = "prosite.dat"
PROSITE_VARIABLE = "FOLDLINE_PROSITE"


def _load_ontology(obo: str) -> dict[str, Any]:
    ontology = read_obo(read_text(obo), obo) if obo else Ontology({}, {})
    parents = {term: sorted(parent_terms) for term, parent_terms in ontology.parents.items() if parent_terms}
    return {"parents": parents, "current": dict(ontology.replacements)}


def _list_go_columns(parents: Mapping[str, Any], current: Mapping[str, str], terms: Sequence[str] = ()) -> list[str]:
    column_terms = go_terms.list_column_terms(terms, Ontology(parents, current))
    return convert_to_identifiers(term.removeprefix("GO:") for term in column_terms)


def _compute_go(
    proteins: Proteins, parents: Mapping[str, Any], current: Mapping[str, str], terms: Sequence[str] = ()
) -> Array:
    """GO terms: a column for each term of the dataset.

    1 if the protein has the term, or the fraction of homologs that have it if it was transferred from them. A protein
    without terms is all 0. With `obo`, a value propagates to the term's `is_a` and `part_of` ancestors, which take the
    maximum.
    """
    return go_terms.encode_terms(proteins, Ontology(parents, current), terms)


def _load_patterns(file: str) -> dict[str, Any]:
    path = file or os.environ.get(PROSITE_VARIABLE, "")
    if not path and not os.path.exists(PROSITE_FILENAME):
        raise InputError(
            "prosite needs a file of patterns, which its license does not allow foldline to distribute",
            hint=f"get {PROSITE_FILENAME} from prosite.expasy.org; write prosite:file=PATH or set {PROSITE_VARIABLE}",
        )
    path = path or PROSITE_FILENAME
    patterns = read_prosite(read_text(path), path)
    return {
        "names": convert_to_identifiers(pattern.name for pattern in patterns),
        "patterns": [list(map(list, pattern.elements)) for pattern in patterns],
    }


def _compute_prosite(proteins: Proteins, names: Sequence[str], patterns: Sequence[motifs.PatternElements]) -> Array:
    """Hits of PROSITE patterns: a column for each pattern of a file.

    The number of distinct substrings of the chain that match, overlapping ones included, as EMBOSS `fuzzpro` lists
    them. A pattern that starts with `<` counts at most once.
    """
    return motifs.count_pattern_hits(proteins, patterns)


def _load_motifs(file: str, p: float) -> dict[str, Any]:
    if not file:
        raise InputError("meme needs a file of motifs", hint="write meme:file=PATH, with MEME's meme.txt or meme.xml")
    report = read_meme(read_text(file), file)
    score_matrices = [
        motifs.compute_motif_scores(motif.probabilities, motif.sites, report.background) for motif in report.motifs
    ]
    return {
        "names": convert_to_identifiers(motif.name for motif in report.motifs),
        "scores": [matrix.tolist() for matrix in score_matrices],
        "thresholds": [motifs.compute_score_threshold(matrix, report.background, p) for matrix in score_matrices],
    }


def _compute_meme(proteins: Proteins, names: Sequence[str], scores: Sequence[Any], thresholds: Sequence[int]) -> Array:
    """Hits of MEME motifs: a column for each motif of a file.

    The number of windows whose log-odds score has a p-value of at most `p` under the file's background. Scores are
    rounded to 1/32 bit, after a pseudocount of 0.1.
    """
    from foldline.learn.motifs.counts import count_motifs

    widths = np.array([len(matrix) for matrix in scores])
    padded_scores = np.zeros((len(scores), widths.max(), len(AMINO_ACIDS)))
    for index, matrix in enumerate(scores):
        padded_scores[index, : len(matrix)] = matrix
    return count_motifs({"scores": padded_scores, "widths": widths, "thresholds": np.array(thresholds) - 0.5}, proteins)


def _get_names(names: Sequence[str], **_: Any) -> Sequence[str]:
    return names


FAMILIES = [
    Family(
        name="go",
        version=1,
        input="go",
        summary=get_summary(_compute_go),
        reference="Li et al. 2014, PLoS One 9:e92863",
        columns=_list_go_columns,
        compute=_compute_go,
        parameters={"obo": Parameter("", "an OBO file of the ontology, to add each term's ancestors")},
        load=_load_ontology,
        vocabulary=go_terms.list_annotated_terms,
    ),
    Family(
        name="prosite",
        version=1,
        input="sequence",
        summary=get_summary(_compute_prosite),
        reference="Sigrist et al. 2013, Nucleic Acids Res 41:D344",
        columns=_get_names,
        compute=_compute_prosite,
        parameters={
            "file": Parameter("", f"the patterns; by default `${PROSITE_VARIABLE}`, or else `./{PROSITE_FILENAME}`")
        },
        load=_load_patterns,
    ),
    Family(
        name="meme",
        version=1,
        input="sequence",
        summary=get_summary(_compute_meme),
        reference="Grant et al. 2011, Bioinformatics 27:1017",
        columns=_get_names,
        compute=_compute_meme,
        parameters={
            "file": Parameter("", "MEME's text, XML or minimal output"),
            "p": Parameter(1e-4, "the maximum p-value of a hit", bounds=(1e-100, 0.5)),
        },
        load=_load_motifs,
    ),
]
