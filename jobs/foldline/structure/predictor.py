"""The built-in model as a ``Predictor``."""

from __future__ import annotations

import os
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pyarrow as pa
import xxhash

from foldline.encoders.encoder import Encoder
from foldline.encoders.esm2.factory import create_esm2_encoder
from foldline.schemas.predictors import Predictor
from foldline.schemas.proteins import Proteins
from foldline.structure.chain_pool import ChainPool
from foldline.structure.columns import OUTPUT_SCHEMA, build_table
from foldline.structure.model import LocatedDomain, StructureModel
from foldline.structure.serialization import BACKBONE_PREFIX, open_model_file
from foldline.structure.weights import get_weights_path, start_loading_model

VERSION_LENGTH = 8
INFERENCE_VERSION = 2
"""Increase it when a change of the code alters the predictions of a model file, so that stored ones are recomputed."""


@dataclass(frozen=True)
class BuiltinPredictor(Predictor):
    """Predict domains, their classification and per-residue annotations in one pass of the language model.

    Attributes
    ----------
    name : str
        The built-in model's name, or the stem of the model file.
    path : pathlib.Path or None
        The model file, which every worker must be able to read. None selects the installed file of ``name``.
    digest : str
        The file's hash.
    encoder_size : str
        The size of ESM-2 that the model reads.
    device : {"cpu", "cuda"}
        Where the encoder and the heads run.
    process_count : int
        The number of processes that align, split and classify chains beside the one that runs the encoder.
    """

    name: str
    path: Path | None
    digest: str
    encoder_size: str
    device: str = "cpu"
    process_count: int = 0

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Open the built-in model ``name``, ``default`` or ``fast``."""
        return replace(cls.from_path(get_weights_path(name)), path=None)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """Open a model file that ``train-builtin`` wrote, or raise ``InputError``."""
        path = Path(path).expanduser().absolute()
        with open_model_file(path) as arrays:
            encoder_size = str(arrays[BACKBONE_PREFIX + "encoder_size"])
            return cls(path.stem, path, xxhash.xxh3_64_hexdigest(path.read_bytes()), encoder_size)

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.digest[:VERSION_LENGTH]}"

    @property
    def fingerprint(self) -> str:
        return f"{self.digest}{INFERENCE_VERSION:02x}"

    @property
    def description(self) -> str:
        model = f"the structure model {self.path.name}" if self.path else f"the built-in {self.name} model"
        return f"{model}, from the sequence alone"

    @property
    def output_schema(self) -> pa.Schema:
        return OUTPUT_SCHEMA

    @property
    def uses_encoder(self) -> bool:
        return True

    @property
    def encoder(self) -> Encoder:
        """The language model, on :attr:`device`."""
        return create_esm2_encoder(self.encoder_size, self.device)

    @property
    def batch_residues(self) -> int:
        return self.encoder.batch_residues

    @property
    def resources(self) -> Mapping[str, float]:
        return self.encoder.resources

    def preload_weights(self) -> None:
        self._start_loading()
        pa.array([])  # the first conversion imports pandas, which can overlap the loading

    def to_device(self, device: str, core_count: int) -> Self:
        return replace(self, device=device, process_count=0 if device == "cpu" else core_count - 1)

    def to_bytes(self) -> bytes:
        return (self.path or get_weights_path(self.name)).read_bytes()

    def load_model(self) -> StructureModel:
        """Return the heads and the reference indexes, which are read once per process."""
        return self._start_loading().result()

    def predict_batch(self, proteins: Proteins) -> pa.Table:
        if not len(proteins):
            return OUTPUT_SCHEMA.empty_table()
        self._start_loading()
        batch = self.encoder.encode_batch(proteins.sequences())
        model = self.load_model()
        return build_table(model, model.predict(proteins, batch, self._pool))

    def embed_domains(self, proteins: Proteins) -> list[LocatedDomain]:
        """Split a batch into domains and embed them, without classifying them.

        Parameters
        ----------
        proteins : Proteins
            At least one chain.

        Returns
        -------
        list of LocatedDomain
            The domains of all chains, in order. ``query.vector`` is in the space of both reference indexes. A chain
            in which no domain is found is described as a whole.
        """
        self._start_loading()
        batch = self.encoder.encode_batch(proteins.sequences())
        model = self.load_model()
        chains = model.heads.annotate_chains(proteins, batch)
        domains, _ = model.locate_domains(chains, batch, self._pool)
        undivided = sorted(set(range(len(chains))) - {domain.chain_index for domain in domains})
        domains += model.embed_ranges(chains, [(index, [(0, len(chains[index].codes))]) for index in undivided], batch)
        return sorted(domains, key=lambda domain: domain.chain_index)

    @property
    def _pool(self) -> ChainPool:
        return ChainPool(self.process_count, self.load_model)

    def _start_loading(self) -> Future[StructureModel]:
        if self.path is None:
            return start_loading_model(get_weights_path(self.name))
        return start_loading_model(self.path, self.digest)
