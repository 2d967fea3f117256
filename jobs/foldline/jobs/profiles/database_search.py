"""Profiles and transferred GO terms, both from one search of a database."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldline.formats.alignments import compute_alignment_profile
from foldline.formats.go import GO_TERM_PATTERN
from foldline.formats.pssm import read_psiblast
from foldline.jobs.profiles.databases import MAX_INDEXED_BYTES, PROGRAM_MODULES, Database
from foldline.jobs.profiles.makers import InputBatch, RowOrigin, count_residues
from foldline.jobs.runner import Runner
from foldline.schemas.alphabets import AMINO_ACIDS, PSSM_COLUMNS
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins, split_into_batches
from foldline.schemas.provenance import DEFAULT_EVALUE, DEFAULT_ITERATIONS, SEARCH_PROGRAMS, SearchProvenance
from foldline.schemas.substitution import BLOSUM62
from foldline.search.hits import QueryHits, SearchRequest
from foldline.search.mmseqs import is_indexed
from foldline.search.process import ProgramError, find_executable

MIN_TERM_FREQUENCY = 0.1
"""Rarer GO terms come from other domains of a few homologs, and would triple the vocabulary."""
PSIBLAST_BATCH_RESIDUES = 1000
MIN_MMSEQS_BATCH_RESIDUES = 2000
MMSEQS_BATCH_RESIDUES = 25_000
UNINDEXED_BATCH_RESIDUES = 250_000
CONTROL_QUERY = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
"""Ubiquitin. If its search fails too, the fault is in the program or the database."""


def select_faster_program(database: Database, residue_count: int) -> str:
    """Select the installed program that should finish sooner, by the timings in docs/benchmarks.md.

    Parameters
    ----------
    database : Database
        The database to search.
    residue_count : int
        The total length of the queries.

    Returns
    -------
    {"psiblast", "mmseqs"}
    """
    installed = [program for program in SEARCH_PROGRAMS if shutil.which(program)]
    if database.format != "fasta" and (database.size > MAX_INDEXED_BYTES or database.format not in installed):
        return database.format  # too large to convert by default, or its exporter is missing
    if len(installed) < 2:
        return installed[0] if installed else "mmseqs"
    indexing_seconds = 0 if is_indexed(database.get_prepared_path("mmseqs")) else 3.5e-7 * database.size
    mmseqs_seconds = 5 + indexing_seconds + residue_count * (1e-4 + 4e-12 * database.size)
    psiblast_seconds = residue_count * (3e-4 + 1e-10 * database.size)
    return "psiblast" if psiblast_seconds <= mmseqs_seconds else "mmseqs"


@dataclass(frozen=True)
class DatabaseSearch:
    """The ``InputMaker`` of ``pssm`` and ``go``. Workers need the database at the same path."""

    database: Database
    origin: SearchProvenance

    @classmethod
    def from_template(cls, database: Database, template: SearchProvenance | None, residue_count: int) -> Self:
        """Configure a search like an earlier one.

        Parameters
        ----------
        database : Database
            The database to search.
        template : SearchProvenance or None
            Supplies the program, iterations and E-value. None selects the defaults.
        residue_count : int
            The total length of the queries, which decides the default program.

        Returns
        -------
        DatabaseSearch
        """
        if template is None:
            program = select_faster_program(database, residue_count)
            template = SearchProvenance(program, DEFAULT_ITERATIONS, DEFAULT_EVALUE, "", "")
        origin = replace(template, database_name=database.path.name, database_fingerprint=database.fingerprint)
        return cls(database, origin)

    @property
    def runs_on_driver(self) -> bool:
        """Whether each process would index the database in its own memory, so that batches must run one at a time."""
        return self.origin.program == "mmseqs" and not is_indexed(self.database.get_prepared_path("mmseqs"))

    @property
    def batch_residues(self) -> int:
        """The preferred number of query residues in a batch, once the database is prepared."""
        if self.origin.program == "psiblast":
            return PSIBLAST_BATCH_RESIDUES
        return UNINDEXED_BATCH_RESIDUES if self.runs_on_driver else MMSEQS_BATCH_RESIDUES

    def prepare_database(self, runner: Runner) -> None:
        """Check that the program is installed, and convert the database with the threads of ``runner``."""
        find_executable(self.origin.program)
        with runner.progress(f"Opening {self.database.path.name}", None):
            self.database.prepare_for_program(self.origin.program, runner.threads)

    def map_batches(self, runner: Runner, sequences: Sequence[str]) -> Iterator[InputBatch]:
        """Search for ``sequences`` on ``runner``."""
        self.prepare_database(runner)
        lengths = np.array([len(sequence) for sequence in sequences])
        threads = 1
        batch_residues: float = self.batch_residues
        if self.runs_on_driver:
            threads = runner.threads
            runner = Runner(progress=runner.progress)
        elif self.origin.program == "mmseqs":
            residues_per_core = lengths.sum() / runner.core_count + lengths.max()
            batch_residues = np.clip(residues_per_core, MIN_MMSEQS_BATCH_RESIDUES, batch_residues)
        else:
            batch_residues = min(batch_residues, lengths.sum() / (4 * runner.core_count))
        batches = [sequences[rows] for rows in split_into_batches(lengths, batch_residues)]
        title = f"Searching with {self.origin.program}"
        return runner.map(self.compute_batch, batches, threads, title=title, weight=count_residues)

    def compute_batch(self, sequences: Sequence[str], threads: int = 1) -> InputBatch:
        """Search for a batch. If the program fails, bisect the batch to isolate the queries that cause it.

        Parameters
        ----------
        sequences : sequence of str
            The queries.
        threads : int, default 1
            The program's thread count.

        Returns
        -------
        InputBatch
        """
        batch = InputBatch()
        pending = [sequences]
        while pending:
            queries = pending.pop()
            try:
                results = self._run_search(queries, threads)
                proteins = list(map(_build_inputs, queries, results))
            except (ProgramError, InputError) as error:
                if queries is sequences:
                    self._run_search([CONTROL_QUERY], threads)
                if len(queries) == 1:
                    batch.errors[queries[0]] = str(error)
                else:
                    middle = len(queries) // 2
                    pending += [queries[middle:], queries[:middle]]
                continue
            for protein, hits in zip(proteins, results, strict=True):
                has_profile = hits.pssm is not None or hits.alignment is not None
                batch.add_rows("pssm", replace(protein, go=None), RowOrigin(self.origin, has_profile))
                annotated = Proteins(protein.offsets, protein.residues, go=protein.go)
                batch.add_rows("go", annotated, RowOrigin(self.origin, any(protein.go or ())))
        return batch

    def _run_search(self, sequences: Sequence[str], threads: int) -> list[QueryHits]:
        timeout = 3600 + 1e-8 * self.database.size * count_residues(sequences)  # 100 times PSI-BLAST's run time
        path = self.database.prepare_for_program(self.origin.program, threads)
        request = SearchRequest(path, self.origin.evalue, self.origin.iterations, threads, timeout)
        program = PROGRAM_MODULES[self.origin.program]
        with tempfile.TemporaryDirectory(prefix="foldline-") as directory:
            results: list[QueryHits] = program.search_database(sequences, request, Path(directory))
        return results


def _build_inputs(sequence: str, hits: QueryHits) -> Proteins:
    """Build one protein with its profile and its transferred GO terms."""
    if hits.pssm is not None:
        arrays = read_psiblast(hits.pssm, "psiblast's PSSM").arrays
    elif hits.alignment is not None:
        arrays = compute_alignment_profile(hits.alignment)
    else:
        arrays = _build_blosum62_profile(sequence)
    if len(arrays["scores"]) != len(sequence):
        raise ProgramError(f"the profile has {len(arrays['scores'])} rows for {len(sequence)} residues")
    return Proteins.from_sequences([sequence], go=[compute_go_centroid(hits.headers)], **arrays)


def _build_blosum62_profile(sequence: str) -> dict[str, NDArray[Any]]:
    """Build the profile of a sequence without homologs: each residue's row of BLOSUM62."""
    columns = [AMINO_ACIDS.index(letter) for letter in PSSM_COLUMNS]
    codes = Proteins.from_sequences([sequence]).codes
    scores = np.pad(BLOSUM62, (0, 1), constant_values=-1)[codes][:, columns]
    return {"scores": scores, "percentages": (100 * (codes[:, None] == columns)).astype(np.uint8)}


def compute_go_centroid(headers: Sequence[str]) -> list[str]:
    """Average the binary GO vectors of the annotated homologs, as PSSP-RFE proposes.

    Parameters
    ----------
    headers : sequence of str
        The homologs' headers.

    Returns
    -------
    list of str
        Sorted items of the form ``TERM=FREQUENCY``.

    Examples
    --------
    >>> compute_go_centroid(["a GO:0005524,GO:0016301", "b GO:0005524", "c unannotated"])
    ['GO:0005524=1', 'GO:0016301=0.5']
    """
    term_counts: Counter[str] = Counter()
    annotated_count = 0
    for header in headers:
        terms = set(GO_TERM_PATTERN.findall(header))
        term_counts.update(terms)
        annotated_count += bool(terms)
    frequencies = {term: count / annotated_count for term, count in sorted(term_counts.items())}
    return [f"{term}={frequency:.2g}" for term, frequency in frequencies.items() if frequency >= MIN_TERM_FREQUENCY]
