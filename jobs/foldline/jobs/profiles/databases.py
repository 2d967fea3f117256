"""A user's search database: its format and fingerprint, and cached copies in the format of each program."""

import glob
import json
import logging
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import xxhash
from filelock import FileLock

from foldline.encoders.cache import get_cache_directory, write_atomically
from foldline.formats.fasta import parse_fasta
from foldline.formats.go import GO_TERM_PATTERN, is_gaf, read_gaf, read_term_lines
from foldline.formats.io.documents import MAX_RECORD_BYTES, iter_documents
from foldline.schemas.errors import InputError
from foldline.search import mmseqs, psiblast
from foldline.search.blast_databases import find_blast_database, list_blast_files

PROGRAM_MODULES = {"psiblast": psiblast, "mmseqs": mmseqs}
MIN_INDEXED_BYTES = 2e6
MAX_INDEXED_BYTES = 1e9
"""The database sizes that get an MMseqs2 index, which takes 0.5 GB plus 11 bytes per residue."""

_COMPONENT_SUFFIXES = (".psq", ".phr", ".pin", ".pal", ".dbtype", ".index", ".idx")

logger = logging.getLogger("foldline")


@dataclass(frozen=True)
class Database:
    """A protein database on a local or shared disk.

    Attributes
    ----------
    path : pathlib.Path
        Its absolute path, without an extension for a BLAST database.
    format : {"fasta", "psiblast", "mmseqs"}
        ``fasta``, or the program that reads it without conversion.
    size : int
        The approximate number of bytes of sequence.
    fingerprint : str
        A digest of the content: a copy has the same one, and an updated database has another.
    """

    path: Path
    format: str
    size: int
    fingerprint: str

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """Open a database, and record it in the cache for :meth:`from_fingerprint`.

        Parameters
        ----------
        path : str or os.PathLike
            A FASTA file, or the name of a BLAST or MMseqs2 database. A BLAST database may be in ``$BLASTDB``.

        Returns
        -------
        Database
        """
        name = Path(path).expanduser()
        path = Path(os.path.abspath(name))
        if not path.is_file():
            path = find_blast_database(name, Path.cwd()) or path
        format, files = _list_database_files(path)
        file_states = [
            [os.path.relpath(file, path.parent), file.stat().st_size, file.stat().st_mtime_ns] for file in files
        ]
        record_path = _get_databases_directory() / f"{xxhash.xxh3_64_hexdigest(os.fsencode(path))}.json"
        record = json.loads(record_path.read_text()) if record_path.exists() else {}
        if record.get("stamp") != file_states:
            record = {"path": str(path), "stamp": file_states, "fingerprint": _hash_files(files)}
            with write_atomically(record_path) as temporary_path:
                temporary_path.write_text(json.dumps(record))
        size = sum(file.stat().st_size for file in files if not file.name.endswith((".phr", "_h")))
        return cls(path, format, size, record["fingerprint"])

    @classmethod
    def from_fingerprint(cls, fingerprint: str) -> Self | None:
        """Find a database that this user has opened before.

        Parameters
        ----------
        fingerprint : str
            The digest of its content.

        Returns
        -------
        Database or None
            None if no recorded database still has this content.
        """
        for record_path in sorted(_get_databases_directory().glob("*.json")):
            record = json.loads(record_path.read_text())
            if record["fingerprint"] == fingerprint:
                with suppress(InputError):
                    database = cls.from_path(record["path"])
                    if database.fingerprint == fingerprint:
                        return database
        return None

    def get_prepared_path(self, program: str) -> Path:
        """Return the path at which ``program`` reads this database once it is prepared."""
        if program == self.format:
            return self.path
        return _get_databases_directory() / f"{self.fingerprint}-{program}" / "db"

    def prepare_for_program(self, program: str, threads: int) -> Path:
        """Convert the database unless that is done. Processes that share the cache convert it once.

        Parameters
        ----------
        program : {"psiblast", "mmseqs"}
            The program that will search it.
        threads : int
            How many threads the conversion may use.

        Returns
        -------
        pathlib.Path
            The path to pass to ``program``.
        """
        prepared_path = self.get_prepared_path(program)
        directory = prepared_path.parent
        if not directory.exists():
            with FileLock(f"{directory}.lock"):
                if not directory.exists():
                    self._convert_database(program, threads, directory)
        return prepared_path

    def _convert_database(self, program: str, threads: int, directory: Path) -> None:
        logger.info("Preparing %s for %s, once, in %s", self.path.name, program, directory)
        staging_directory = directory.with_suffix(".partial")
        shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed process
        staging_directory.mkdir()
        fasta_path = staging_directory / "fasta"
        try:
            if self.format == "fasta":
                _, files = _list_database_files(self.path)
                _write_normalized_fasta(fasta_path, files[0], files[1:])
            else:
                PROGRAM_MODULES[self.format].export_database(self.path, staging_directory)
            with_index = MIN_INDEXED_BYTES <= fasta_path.stat().st_size <= MAX_INDEXED_BYTES
            PROGRAM_MODULES[program].build_database(staging_directory, threads, with_index)
            fasta_path.unlink()
            staging_directory.rename(directory)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def _get_databases_directory() -> Path:
    directory = get_cache_directory().absolute() / "databases"
    directory.mkdir(exist_ok=True)
    return directory


def _list_database_files(path: Path) -> tuple[str, list[Path]]:
    """Return a database's format, and the files that determine its sequences and headers."""
    siblings = sorted(path.parent.glob(glob.escape(path.name) + "*"))

    def match_suffix(pattern: str) -> list[Path]:
        return [file for file in siblings if re.fullmatch(pattern, file.name.removeprefix(path.name))]

    blast_files = list_blast_files(path)
    if blast_files:
        return "psiblast", blast_files
    if match_suffix(r"\.dbtype"):
        return "mmseqs", match_suffix(r"(_h)?(\.\d+)?")
    if path.suffix in _COMPONENT_SUFFIXES:
        raise InputError("this is one file of a database", source=str(path), hint=f"leave out {path.suffix}")
    if path.is_file():
        return "fasta", [path, *match_suffix(r"\.(gaf|go)(\.gz)?")]
    hint = "name a FASTA file of proteins, or a BLAST or MMseqs2 protein database without a file extension"
    raise InputError("there is no such database, here or in $BLASTDB", source=str(path), hint=hint)


def _hash_files(files: list[Path]) -> str:
    digest = xxhash.xxh3_64()
    for file in files:
        with file.open("rb") as stream:
            while chunk := stream.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()


def _read_annotations(paths: Iterable[Path]) -> dict[str, set[str]]:
    """Read the GO terms of each id from GAF files or term lists."""
    terms_by_id: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        for document in iter_documents(path):
            parse_block = read_gaf if is_gaf(document.get_preview()) else read_term_lines
            for annotations in map(parse_block, document.iter_blocks("")):
                if annotations.errors:
                    raise annotations.errors[0]
                for id, terms in annotations.terms.items():
                    terms_by_id[id].update(GO_TERM_PATTERN.findall(" ".join(terms)))
    return terms_by_id


def _write_normalized_fasta(output_path: Path, source: Path, annotation_paths: list[Path]) -> None:
    """Write clean records for either program, with only GO terms in their headers."""
    terms_by_id = _read_annotations(annotation_paths)
    written_count = 0
    skipped_count = 0
    first_error = None
    with output_path.open("wb") as output:
        for document in iter_documents(source):
            for records in map(parse_fasta, document.iter_blocks(">", MAX_RECORD_BYTES)):
                for id, description, sequence in zip(records.ids, records.descriptions, records.sequences, strict=True):
                    terms = set(GO_TERM_PATTERN.findall(f"{id} {description}"))
                    for accession in (id, *id.split("|")):
                        terms.update(terms_by_id.get(accession, ()))
                    output.write(b">s%d %s\n%s\n" % (written_count, " ".join(sorted(terms)).encode(), sequence))
                    written_count += 1
                skipped_count += len(records.errors)
                first_error = first_error or next(iter(records.errors), None)
    if not written_count or skipped_count > written_count:
        raise first_error or InputError("the database holds no protein", source=str(source))
    if skipped_count:
        logger.warning("Skipped %s invalid records of the database. The first: %s", f"{skipped_count:,}", first_error)
