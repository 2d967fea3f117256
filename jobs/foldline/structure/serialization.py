"""The model file: a compressed NumPy archive. Every key in this module is part of its format."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from foldline.encoders.cache import write_atomically
from foldline.encoders.network import ResidualNetwork
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins
from foldline.structure.backbone import Backbone
from foldline.structure.heads import StructureHeads
from foldline.structure.hierarchy import CATH_LEVELS, SCOPE_LEVELS, Hierarchy
from foldline.structure.model import StructureModel
from foldline.structure.quantization import quantize_network
from foldline.structure.reference_index import ReferenceIndex
from foldline.structure.reranker import CandidateReranker

FORMAT_VERSION = 1
FORMAT_KEY = "foldline_structure_model"
BACKBONE_PREFIX = "backbone."

Arrays = Mapping[str, NDArray[Any]]


def save_model(model: StructureModel, path: Path) -> None:
    """Write a model atomically.

    Parameters
    ----------
    model : StructureModel
        The model.
    path : pathlib.Path
        The ``.npz`` file.
    """
    arrays = {
        FORMAT_KEY: np.array(FORMAT_VERSION),
        **{BACKBONE_PREFIX + key: array for key, array in model.heads.backbone.arrays.items()},
        **quantize_network("topology_head.", model.heads.topology_head),
        **quantize_network("disorder_head.", model.heads.disorder_head),
        **quantize_network("interval_rescorer.", model.interval_rescorer),
        **_serialize_hierarchy("scope.", model.scope, model.scope_reranker),
        **_serialize_hierarchy("cath.", model.cath, model.cath_reranker),
    }
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def load_model(path: Path) -> StructureModel:
    """Read a model that :func:`save_model` wrote.

    Parameters
    ----------
    path : pathlib.Path
        The ``.npz`` file.

    Returns
    -------
    StructureModel

    Raises
    ------
    InputError
        If the file is not a complete model of this format.
    """
    with open_model_file(path) as arrays:
        backbone = read_backbone(arrays)
        topology_head = ResidualNetwork.from_arrays(arrays, "topology_head.")
        disorder_head = ResidualNetwork.from_arrays(arrays, "disorder_head.")
        return StructureModel(
            heads=StructureHeads(backbone, topology_head, disorder_head),
            interval_rescorer=ResidualNetwork.from_arrays(arrays, "interval_rescorer."),
            scope=_read_index(arrays, "scope.", SCOPE_LEVELS, backbone),
            cath=_read_index(arrays, "cath.", CATH_LEVELS, backbone),
            scope_reranker=_read_reranker(arrays, "scope."),
            cath_reranker=_read_reranker(arrays, "cath."),
        )


@contextmanager
def open_model_file(path: Path) -> Iterator[Arrays]:
    """Open a model file's arrays, which are decompressed on access, and report any damage as an ``InputError``."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            if arrays.get(FORMAT_KEY) != FORMAT_VERSION:
                raise ValueError(f"it does not have format version {FORMAT_VERSION}")
            yield arrays
    except OSError as error:
        raise InputError(f"cannot read the model file: {error.strerror}", source=str(path)) from error
    except (BadZipFile, EOFError, KeyError, ValueError, zlib.error) as error:
        hint = "create it with `foldline train-builtin`"
        raise InputError(f"not a built-in model file: {error}", source=str(path), hint=hint) from error


def read_backbone(arrays: Arrays) -> Backbone:
    """Read only the backbone from the result of :func:`open_model_file`."""
    keys = [key for key in arrays if key.startswith(BACKBONE_PREFIX)]
    return Backbone({key.removeprefix(BACKBONE_PREFIX): arrays[key] for key in keys})


def _serialize_hierarchy(prefix: str, index: ReferenceIndex, reranker: CandidateReranker) -> Arrays:
    arrays = {
        "names": np.array(json.dumps(dict(index.hierarchy.names)).encode()),
        "ids": index.ids.astype(np.bytes_),
        "labels": index.labels.astype(np.bytes_),
        "offsets": index.proteins.offsets,
        "residues": index.proteins.residues,
        "membrane_segment_counts": index.membrane_segment_counts,
        "has_vector": index.has_vector,
        "vectors": index.quantized_vectors,
        "threshold": np.array(reranker.threshold),
        **quantize_network("reranker.", reranker.network),
    }
    return {prefix + key: array for key, array in arrays.items()}


def _read_index(arrays: Arrays, prefix: str, levels: tuple[str, ...], backbone: Backbone) -> ReferenceIndex:
    return ReferenceIndex(
        hierarchy=Hierarchy(levels, json.loads(arrays[prefix + "names"].item())),
        ids=arrays[prefix + "ids"].astype(np.str_),
        labels=arrays[prefix + "labels"].astype(np.str_),
        proteins=Proteins(arrays[prefix + "offsets"], arrays[prefix + "residues"]),
        membrane_segment_counts=arrays[prefix + "membrane_segment_counts"],
        has_vector=arrays[prefix + "has_vector"],
        quantized_vectors=arrays[prefix + "vectors"],
        vector_step=backbone.vector_step,
    )


def _read_reranker(arrays: Arrays, prefix: str) -> CandidateReranker:
    network = ResidualNetwork.from_arrays(arrays, prefix + "reranker.")
    return CandidateReranker(network, float(arrays[prefix + "threshold"]))
