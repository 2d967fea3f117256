"""The models that a server offers, its limits and its request queue."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from fastapi import HTTPException

from foldline.formats.io.locations import InMemoryFile
from foldline.jobs.inputs.records import load_records
from foldline.jobs.predict.loading import BUILTIN_MODELS, open_predictor
from foldline.jobs.predict.results import Predictions
from foldline.jobs.predict.streaming import predict_records
from foldline.jobs.runner import Runner
from foldline.schemas.errors import InputError, NotFoundError
from foldline.schemas.predictors import Predictor
from foldline.storage.models import ModelRegistry
from foldline.storage.store import Store

Result = TypeVar("Result")

MAX_PROTEINS = 10_000
MAX_BYTES_PER_RESIDUE = 200  # enough for annotated formats, and for a structure file of several thousand residues
MAX_BYTES_PER_VARIANT = 1000
MIN_BODY_LIMIT_BYTES = 65_536
_WARM_UP_SEQUENCE = "MKTAYIAKQR" * 5


class PredictionService:
    """Runs one request at a time, since each uses every core.

    Parameters
    ----------
    store
        Holds the trained models.
    runner
        Runs the predictions.
    models
        The names or files of the models to offer. Empty offers the built-in models and the store's current ones.
    max_residues
        The limit for one request.
    max_queue
        How many requests may wait.
    """

    def __init__(self, store: Store, runner: Runner, models: Sequence[str], max_residues: int, max_queue: int) -> None:
        self.store = store
        self.runner = runner
        self.max_residues = max_residues
        self.max_queue = max_queue
        self.max_bytes = max(MAX_BYTES_PER_RESIDUE * max_residues, MIN_BODY_LIMIT_BYTES)
        self.active_request_count = 0
        self._lock = asyncio.Lock()
        self._registry = ModelRegistry(store)
        self._cached_predictors: dict[str, tuple[str, Predictor]] = {}
        self._sources_by_name = {os.path.basename(model): model for model in models}
        if len(self._sources_by_name) < len(set(models)):
            raise InputError("two of the models have the same name", hint="rename one of the files")
        for name in self._sources_by_name:
            self.get_predictor(name)

    def list_model_names(self) -> list[str]:
        """Return the names that a request may choose. None is a path: a file is offered under its base name."""
        if self._sources_by_name:
            return list(self._sources_by_name)
        stored_names = {entry.info["name"] for entry in self._registry.list_versions()} - set(BUILTIN_MODELS)
        current_names = [name for name in stored_names if self._registry.get_current_version(name) is not None]
        return [*BUILTIN_MODELS, *sorted(current_names)]

    def get_predictor(self, name: str | None) -> Predictor:
        """Return the offered model ``name`` (default: the first). It is cached until another version is promoted."""
        names = self.list_model_names()
        name = name or names[0]
        if name not in names:
            raise NotFoundError.from_choices("model", name, names)
        source = self._sources_by_name.get(name, name)
        version = None if source in BUILTIN_MODELS else self._registry.get_current_version(source)
        if version is not None:
            source = f"{source}@{version}"
        if name not in self._cached_predictors or self._cached_predictors[name][0] != source:
            self._cached_predictors[name] = (source, open_predictor(self.store, source))
        return self._cached_predictors[name][1]

    def warm_up(self) -> None:
        """Run the first model's encoder, so that missing weights fail the start rather than a request."""
        predictor = self.get_predictor(None)
        if predictor.uses_encoder and not predictor.required_inputs and not predictor.stored_extractors:
            predict_records(self.runner, predictor, load_records(self.runner, [{"warm-up": _WARM_UP_SEQUENCE}]))

    def predict_source(
        self, source: Any, model: str | None, wild_type: str | None = None, **input_options: Any
    ) -> Predictions:
        """Read a request's sequences and predict them.

        Parameters
        ----------
        source
            An ``InMemoryFile`` or a DataFrame; never a path.
        model
            An offered model, or None for the first.
        wild_type
            The sequence to which the variants in ``source`` refer.
        **input_options
            Further keywords of ``load_records``.
        """
        predictor = self.get_predictor(model)
        if wild_type is not None:
            if not isinstance(source, InMemoryFile):
                raise InputError("`wild_type` needs a table of variants, as text or as a file")
            source = self._limit_variant_table(source, len(wild_type))
            # As text, it could be taken for the name of a file on the server.
            input_options["wild_type"] = InMemoryFile("`wild_type`", f">wild_type\n{wild_type}")
        records = load_records(self.runner, [source], **input_options)
        residue_count = len(records.proteins.residues)
        if residue_count > self.max_residues or len(records.ids) > MAX_PROTEINS:
            raise HTTPException(
                413,
                f"this request has {residue_count:,} residues in {len(records.ids):,} proteins, and the limit is "
                f"{self.max_residues:,} in {MAX_PROTEINS:,}; send them in parts, or use `foldline predict`",
            )
        return predict_records(self.runner, predictor, records)

    def _limit_variant_table(self, table: InMemoryFile, wild_type_length: int) -> InMemoryFile:
        """Each row of a few bytes becomes a whole sequence, so the size is limited before the table is read."""
        max_variants = self.max_residues // wild_type_length
        max_bytes = min(self.max_bytes, MAX_BYTES_PER_VARIANT * (max_variants + 1))
        if len(table.content) > max_bytes:
            raise HTTPException(
                413, f"a request may have {max_variants:,} variants of this wild type, in {max_bytes:,} bytes"
            )
        return replace(table, max_bytes=max_bytes)

    async def run_queued(self, work: Callable[[], Result], is_disconnected: Callable[[], Awaitable[bool]]) -> Result:
        """Run ``work`` in a thread after all earlier requests, unless the queue is full or the client has left."""
        if self.active_request_count > self.max_queue:
            raise HTTPException(503, "the queue is full; try again shortly", {"Retry-After": "10"})
        self.active_request_count += 1
        try:
            async with self._lock:
                if await is_disconnected():
                    raise HTTPException(408, "the client has disconnected")
                return await asyncio.to_thread(work)
        finally:
            self.active_request_count -= 1
