"""MMseqs2 (Steinegger and Söding 2017, Nat. Biotechnol. 35:1026)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.proteins import compute_offsets
from foldline.search.hits import MAX_HITS_PER_ROUND, QueryHits, SearchRequest, mask_nonstandard_residues
from foldline.search.process import run_program

SENSITIVITY = 7.5
_GAP = ord("-")
_SMALL_INDEX_FILE_BYTES = 100_000


def build_database(directory: Path, threads: int, with_index: bool) -> None:
    """Build an MMseqs2 database.

    Parameters
    ----------
    directory : pathlib.Path
        Holds the input file ``fasta``, and receives the database ``db``.
    threads : int
        How many threads build the index.
    with_index : bool
        Whether to precompute the k-mer index.
    """
    run_program("mmseqs", ["createdb", "fasta", "db", "--dbtype", 1, "-v", 1], directory)
    if with_index:
        options = ["-s", SENSITIVITY, "--threads", threads, "--remove-tmp-files", 1, "-v", 1]
        run_program("mmseqs", ["createindex", "db", "work", *options], directory)


def is_indexed(database: Path) -> bool:
    """Return whether ``database`` has a precomputed k-mer index."""
    return Path(f"{database}.idx.dbtype").exists()


def export_database(database: Path, directory: Path) -> None:
    """Write an MMseqs2 database as FASTA.

    Parameters
    ----------
    database : pathlib.Path
        The database's path.
    directory : pathlib.Path
        Receives the file ``fasta``.
    """
    run_program("mmseqs", ["convert2fasta", database, "fasta", "-v", 1], directory)


def search_database(sequences: Sequence[str], request: SearchRequest, directory: Path) -> list[QueryHits]:
    """Search with one process for all queries.

    Parameters
    ----------
    sequences : sequence of str
        The queries.
    request : SearchRequest
        The database and parameters.
    directory : pathlib.Path
        An empty directory for temporary files.

    Returns
    -------
    list of QueryHits
        One per query, with an alignment where there are hits.
    """
    queries = [mask_nonstandard_residues(sequence) for sequence in sequences]
    (directory / "fasta").write_text("".join(f">{index}\n{query}\n" for index, query in enumerate(queries)))
    run_program("mmseqs", ["createdb", "fasta", "queries", "--dbtype", 1, "-v", 1], directory)

    # Load mode 2 maps the index into memory, so all tasks on a machine share one copy.
    shared_options = ["--threads", request.threads, "--db-load-mode", 2, "-v", 1]
    arguments = ["search", "queries", request.database, "hits", "work", "-a", "-s", SENSITIVITY, *shared_options]
    arguments += ["--max-seqs", MAX_HITS_PER_ROUND, "--num-iterations", request.iterations]
    arguments += ["-e", request.evalue, "--e-profile", request.evalue]
    is_small = Path(f"{request.database}.index").stat().st_size < _SMALL_INDEX_FILE_BYTES
    if is_small and not is_indexed(request.database):
        arguments += ["-k", 5]  # the default 6-mer table takes a second to clear in each round
    run_program("mmseqs", arguments, directory, request.timeout)

    arguments = ["convertalis", "queries", request.database, "hits", "table", *shared_options]
    run_program("mmseqs", [*arguments, "--format-output", "query,qstart,qaln,taln,theader"], directory)
    rows_by_query: list[list[list[bytes]]] = [[] for _ in queries]
    with open(directory / "table", "rb") as table:
        for line in table:
            query_index, *fields = line.rstrip(b"\n").split(b"\t", 4)
            rows_by_query[int(query_index)].append(fields)
    results = []
    for query, rows in zip(queries, rows_by_query, strict=True):
        headers = [row[3].decode(errors="replace") for row in rows]
        results.append(QueryHits(headers, alignment=_stack_alignments(query, rows) if rows else None))
    return results


def _stack_alignments(query: str, rows: Sequence[Sequence[bytes]]) -> NDArray[np.uint8]:
    """Combine pairwise alignments into a multiple alignment on the query's columns."""
    query_starts, aligned_queries, aligned_hits, _ = zip(*rows, strict=True)
    column_counts = np.array([len(aligned) - aligned.count(_GAP) for aligned in aligned_queries])
    column_shifts = np.array(query_starts, int) - 1 - compute_offsets(column_counts)[:-1]
    columns = np.arange(column_counts.sum()) + np.repeat(column_shifts, column_counts)
    is_query_column = np.frombuffer(b"".join(aligned_queries), np.uint8) != _GAP
    hit_letters = np.frombuffer(b"".join(aligned_hits).upper(), np.uint8)
    alignment = np.full((1 + len(rows), len(query)), _GAP, np.uint8)
    alignment[0] = np.frombuffer(query.encode(), np.uint8)
    alignment[1 + np.repeat(np.arange(len(rows)), column_counts), columns] = hit_letters[is_query_column]
    return alignment
