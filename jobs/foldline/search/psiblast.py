"""PSI-BLAST (Altschul et al. 1997, Nucleic Acids Res. 25:3389)."""

from collections.abc import Sequence
from pathlib import Path

from foldline.search.hits import MAX_HITS_PER_ROUND, QueryHits, SearchRequest, mask_nonstandard_residues
from foldline.search.process import ProgramError, run_program

_TOO_FEW_RESIDUES_MESSAGE = "ungapped Karlin-Altschul"


def build_database(directory: Path, threads: int, with_index: bool) -> None:
    """Build a BLAST database.

    Parameters
    ----------
    directory : pathlib.Path
        Holds the input file ``fasta``, and receives the database ``db``.
    threads, with_index
        Unused; they match the signature of ``mmseqs.build_database``.
    """
    run_program("makeblastdb", ["-in", "fasta", "-dbtype", "prot", "-out", "db", "-blastdb_version", 4], directory)


def export_database(database: Path, directory: Path) -> None:
    """Write a BLAST database as FASTA.

    Parameters
    ----------
    database : pathlib.Path
        The database's path, without an extension.
    directory : pathlib.Path
        Receives the file ``fasta``.
    """
    arguments = ["-db", _quote_path(database), "-dbtype", "prot", "-entry", "all", "-out", "fasta"]
    run_program("blastdbcmd", arguments, directory)


def search_database(sequences: Sequence[str], request: SearchRequest, directory: Path) -> list[QueryHits]:
    """Search with one process per query, because a process writes only its last PSSM.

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
        One per query, with a PSSM where there are hits.
    """
    return [_search_query(sequence, request, directory) for sequence in sequences]


def _search_query(sequence: str, request: SearchRequest, directory: Path) -> QueryHits:
    (directory / "query").write_text(f">query\n{mask_nonstandard_residues(sequence)}\n")
    pssm_path = directory / "pssm"
    pssm_path.unlink(missing_ok=True)
    # With n iterations PSI-BLAST writes the PSSM that round n searches with, so round n itself can be skipped.
    round_count = max(1, request.iterations - 1)
    arguments: list[object] = ["-query", "query", "-db", _quote_path(request.database)]
    arguments += ["-evalue", request.evalue, "-inclusion_ethresh", request.evalue]
    arguments += ["-max_target_seqs", MAX_HITS_PER_ROUND, "-num_threads", request.threads]
    arguments += ["-num_iterations", round_count, "-save_pssm_after_last_round", "-out_ascii_pssm", pssm_path.name]
    arguments += ["-outfmt", "7 sseqid stitle"]
    try:
        table = run_program("psiblast", arguments, directory, request.timeout)
    except ProgramError as error:
        if _TOO_FEW_RESIDUES_MESSAGE in str(error):
            return QueryHits()
        raise
    last_round = table.rpartition("\n# Iteration:")[2].split("\n")
    headers = list(dict.fromkeys(line for line in last_round if "\t" in line and not line.startswith("#")))
    pssm = pssm_path.read_text() if pssm_path.exists() else ""
    return QueryHits(headers, pssm or None)


def _quote_path(database: Path) -> str:
    """Quote a path, because BLAST splits an unquoted one at spaces."""
    return f'"{database}"'
