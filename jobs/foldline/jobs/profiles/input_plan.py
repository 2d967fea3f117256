"""Compute, batch by batch and without a store, the inputs that a trained model requires."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from foldline.jobs.profiles.database_search import MMSEQS_BATCH_RESIDUES, DatabaseSearch
from foldline.jobs.profiles.databases import Database
from foldline.jobs.profiles.makers import INPUT_DESCRIPTIONS, InputBatch, InputMaker
from foldline.jobs.profiles.secondary_structure import MAX_BATCH_RESIDUES, SecondaryStructureMaker
from foldline.jobs.runner import Runner
from foldline.schemas.alphabets import InputKind
from foldline.schemas.errors import InputError, format_names
from foldline.schemas.options.base import PathLike
from foldline.schemas.proteins import Proteins
from foldline.schemas.provenance import Origin, SearchProvenance
from foldline.search.process import ProgramError

logger = logging.getLogger("foldline")


@dataclass(frozen=True)
class InputPlan:
    """The maker of each required input. Instances are sent to workers.

    Attributes
    ----------
    makers : mapping
        An ``InputMaker`` for each kind of input.
    batch_residues : int or None
        The preferred batch size, or None if there is nothing to compute.
    runs_on_driver : bool
        Whether :meth:`add_inputs` must be called on the driver, with a runner.
    """

    makers: Mapping[InputKind, InputMaker] = field(default_factory=dict)
    batch_residues: int | None = None
    runs_on_driver: bool = False

    def add_inputs(self, proteins: Proteins, runner: Runner | None = None) -> Proteins:
        """Compute the inputs of one batch. One search yields both ``pssm`` and ``go``.

        Parameters
        ----------
        proteins : Proteins
            The batch. Inputs that it holds are kept, unless the plan computes them.
        runner : Runner, optional
            Distributes the work. By default it runs on the calling thread.

        Returns
        -------
        Proteins
            ``proteins`` with the inputs.
        """
        if not self.makers or not len(proteins):
            return proteins
        sequences = proteins.sequences()
        results: dict[Origin, list[InputBatch]] = {}
        for kind, maker in self.makers.items():
            if maker.origin not in results:
                results[maker.origin] = _compute_batches(maker, sorted(set(sequences)), runner)
            distinct = Proteins.concat([part for batch in results[maker.origin] for part in batch.proteins[kind]])
            row_by_sequence = {sequence: row for row, sequence in enumerate(distinct.sequences())}
            ordered = distinct.take([row_by_sequence[sequence] for sequence in sequences])
            proteins = replace(proteins, **ordered.get_residue_arrays(), go=ordered.go or proteins.go)
        return proteins


def plan_inputs(
    origins: Mapping[InputKind, Origin], db: PathLike | None, residue_count: int | None, runner: Runner
) -> InputPlan:
    """Decide how to compute inputs like those that a model was trained on, and prepare the database.

    A model file is untrusted, so an origin holds no path. The database is ``db``, or one with the same content that
    this user has opened before.

    Parameters
    ----------
    origins : mapping
        Each required kind of input, with its origin in training.
    db : str or os.PathLike or None
        The database to search.
    residue_count : int or None
        The total length of the queries, if known. It decides the program where the origin names none.
    runner : Runner
        Supplies the threads and the progress display for preparing the database.

    Returns
    -------
    InputPlan
    """
    makers: dict[InputKind, InputMaker] = {}
    searches = []
    for kind, origin in origins.items():
        if kind not in INPUT_DESCRIPTIONS:
            raise InputError(f"the input {kind!r} cannot be computed from a sequence")
        if kind == "ss":
            makers[kind] = SecondaryStructureMaker()
        else:
            search = _configure_search(kind, origin, db, residue_count or MMSEQS_BATCH_RESIDUES)
            search.prepare_database(runner)
            searches.append(search)
            makers[kind] = search
        if makers[kind].origin != origin:
            logger.warning(
                "The model was trained on %s from %.100r, and gets others here, so it may be less accurate; give such "
                "files with `%s` to avoid this",
                INPUT_DESCRIPTIONS[kind],
                str(origin),
                kind,
            )
    if not makers:
        return InputPlan()
    batch_residues = max((search.batch_residues for search in searches), default=MAX_BATCH_RESIDUES)
    return InputPlan(makers, batch_residues, any(search.runs_on_driver for search in searches))


def _configure_search(kind: InputKind, origin: Origin, db: PathLike | None, residue_count: int) -> DatabaseSearch:
    template = origin if isinstance(origin, SearchProvenance) else None
    if db is not None:
        return DatabaseSearch.from_template(Database.from_path(db), template, residue_count)
    source = f"{origin!r:.100}"
    if template is not None:
        database = Database.from_fingerprint(template.database_fingerprint)
        if database is not None:
            return DatabaseSearch(database, template)
        source = f"a search of {template.database_name!r:.100} by {template.program}"
    raise InputError(
        f"the model needs {INPUT_DESCRIPTIONS[kind]}, and was trained on those from {source}",
        hint=f"name a database to search with `db`, or give files with `{kind}`",
    )


def _compute_batches(maker: InputMaker, sequences: Sequence[str], runner: Runner | None) -> list[InputBatch]:
    batches = [maker.compute_batch(sequences)] if runner is None else list(maker.map_batches(runner, sequences))
    for batch in batches:
        if batch.errors:
            prefixes = format_names(sequence[:20] for sequence in batch.errors)
            message = next(iter(batch.errors.values()))
            raise ProgramError(f"the search failed for the sequences that start with {prefixes} ({message})")
    return batches
