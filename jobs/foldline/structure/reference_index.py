"""Classified domains, searchable by embedding and by sequence."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from foldline.schemas.proteins import Proteins
from foldline.search.smith_waterman import compute_alignment_scores
from foldline.structure.hierarchy import Hierarchy
from foldline.structure.projection import find_run_starts
from foldline.structure.seeds import SeedTable

UNKNOWN_COUNT = -1


@dataclass(frozen=True, eq=False)
class Superfamilies:
    """Summaries of the superfamilies of a :class:`ReferenceIndex`, in the order of its labels.

    Attributes
    ----------
    labels : numpy.ndarray
        Each superfamily's label.
    offsets : numpy.ndarray
        The index of each one's first member, followed by the number of domains.
    vector_counts : numpy.ndarray
        How many of its members have a vector.
    vector_norms : numpy.ndarray
        The norm of the sum of those vectors, which converts a sum of cosines to the cosine to their centroid.
    log_lengths : numpy.ndarray
        The mean logarithm of its members' lengths.
    min_membrane_segments, max_membrane_segments : numpy.ndarray
        The range of its members' known membrane segment counts. The maximum is ``UNKNOWN_COUNT`` if none is known.
    fold_offsets : numpy.ndarray
        The index of each fold's first superfamily, followed by the number of superfamilies.
    fold_indices : numpy.ndarray
        Each superfamily's fold.
    """

    labels: NDArray[np.str_]
    offsets: NDArray[np.int64]
    vector_counts: NDArray[np.int64]
    vector_norms: NDArray[np.float32]
    log_lengths: NDArray[np.float64]
    min_membrane_segments: NDArray[np.int8]
    max_membrane_segments: NDArray[np.int8]
    fold_offsets: NDArray[np.int64]
    fold_indices: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class ReferenceIndex:
    """The domains of one hierarchy, sorted by label.

    Every domain has a sequence, and so can be found by alignment. Some also have an embedding vector.

    Attributes
    ----------
    hierarchy : Hierarchy
        The levels and names of the labels.
    ids : numpy.ndarray
        Each domain's identifier in its database, such as ``d1dlwa_``.
    labels : numpy.ndarray
        Each domain's superfamily.
    proteins : Proteins
        Each domain's sequence.
    membrane_segment_counts : numpy.ndarray
        Each domain's number of predicted membrane helices and strands, or ``UNKNOWN_COUNT``.
    has_vector : numpy.ndarray
        Whether each domain has a vector.
    quantized_vectors : numpy.ndarray
        One int8 row for each domain that has a vector.
    vector_step : numpy.ndarray
        The quantization step of each column of ``quantized_vectors``.
    """

    hierarchy: Hierarchy
    ids: NDArray[np.str_]
    labels: NDArray[np.str_]
    proteins: Proteins
    membrane_segment_counts: NDArray[np.int8]
    has_vector: NDArray[np.bool_]
    quantized_vectors: NDArray[np.int8]
    vector_step: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def vectors(self) -> NDArray[np.float32]:
        """The unit vectors of the domains in :attr:`vector_indices`, to within quantization error."""
        return self.quantized_vectors * self.vector_step

    @cached_property
    def vector_indices(self) -> NDArray[np.int64]:
        """The index of the domain that each row of :attr:`vectors` describes."""
        return np.flatnonzero(self.has_vector)

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """Each domain's number of residues."""
        return self.proteins.lengths

    @cached_property
    def log_lengths(self) -> NDArray[np.float32]:
        """The logarithms of :attr:`lengths`."""
        return np.log(self.lengths, dtype=np.float32)

    @cached_property
    def seed_table(self) -> SeedTable:
        """The prefilter over the domains' sequences."""
        return SeedTable.from_proteins(self.proteins)

    @cached_property
    def superfamilies(self) -> Superfamilies:
        """Summaries of the superfamilies."""
        starts = find_run_starts(self.labels)
        offsets = np.append(starts, len(self))
        vector_offsets = np.searchsorted(self.vector_indices, offsets)
        vector_counts = np.diff(vector_offsets)
        vector_sums = np.zeros((len(starts), self.vectors.shape[1]), np.float32)
        for index in np.flatnonzero(vector_counts).tolist():
            vector_sums[index] = np.add.reduce(self.vectors[vector_offsets[index] : vector_offsets[index + 1]])
        segment_counts = self.membrane_segment_counts
        fold_starts = find_run_starts(np.strings.rpartition(self.labels[starts], ".")[0])
        fold_offsets = np.append(fold_starts, len(starts))
        return Superfamilies(
            labels=self.labels[starts],
            offsets=offsets,
            vector_counts=vector_counts,
            vector_norms=np.linalg.norm(vector_sums, axis=1) + np.float32(1e-6),
            log_lengths=np.add.reduceat(np.log(self.lengths), starts) / np.diff(offsets),
            min_membrane_segments=np.minimum.reduceat(np.where(segment_counts < 0, 127, segment_counts), starts),
            max_membrane_segments=np.maximum.reduceat(segment_counts, starts),
            fold_offsets=fold_offsets,
            fold_indices=np.repeat(np.arange(len(fold_starts)), np.diff(fold_offsets)),
        )

    def build_caches(self) -> None:
        """Compute the lazy attributes now, so that the threads that share this index do not each compute them."""
        _ = self.seed_table, self.superfamilies

    def align_domains(self, query_codes: NDArray[np.uint8], indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Align a sequence with some of the domains.

        Parameters
        ----------
        query_codes : numpy.ndarray
            The query, as in ``Proteins.codes``.
        indices : numpy.ndarray
            The domains to align it with.

        Returns
        -------
        numpy.ndarray
            One raw Smith-Waterman score per domain.
        """
        codes = self.proteins.codes
        order = np.argsort(self.lengths[indices])  # targets that share SIMD lanes are padded to the longest
        starts = self.proteins.offsets[indices[order]].tolist()
        stops = self.proteins.offsets[indices[order] + 1].tolist()
        targets = [codes[start:stop] for start, stop in zip(starts, stops, strict=True)]
        scores = np.empty(len(indices), np.int64)
        scores[order] = compute_alignment_scores(query_codes, targets)
        return scores

    def compute_similarities(self, queries: NDArray[np.float32]) -> NDArray[np.float32]:
        """Compare unit vectors with every domain.

        Parameters
        ----------
        queries : numpy.ndarray
            Queries × dimensions.

        Returns
        -------
        numpy.ndarray
            Queries × domains cosine similarities, with 0 for a domain that has no vector.
        """
        similarities = np.zeros((len(queries), len(self)), np.float32)
        similarities[:, self.vector_indices] = queries @ self.vectors.T
        return similarities

    def search(self, queries: NDArray[np.float32], k: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Find the nearest domains by cosine similarity.

        Parameters
        ----------
        queries : numpy.ndarray
            Queries × dimensions unit vectors.
        k : int
            The maximum number of domains per query.

        Returns
        -------
        indices, similarities : numpy.ndarray
            Queries × at most ``k`` domains that have a vector, nearest first.
        """
        similarities = queries @ self.vectors.T
        rows = np.argsort(-similarities, axis=1, kind="stable")[:, :k]
        return self.vector_indices[rows], np.take_along_axis(similarities, rows, axis=1)

    def select_domains(self, is_selected: NDArray[np.bool_]) -> Self:
        """Return the index of the domains for which ``is_selected`` is true."""
        return replace(
            self,
            ids=self.ids[is_selected],
            labels=self.labels[is_selected],
            proteins=self.proteins.take(np.flatnonzero(is_selected)),
            membrane_segment_counts=self.membrane_segment_counts[is_selected],
            has_vector=self.has_vector[is_selected],
            quantized_vectors=self.quantized_vectors[is_selected[self.has_vector]],
        )

    def select_vectors(self, is_selected: NDArray[np.bool_]) -> Self:
        """Return this index with only the vectors of the domains for which ``is_selected`` is true."""
        return replace(
            self,
            has_vector=self.has_vector & is_selected,
            quantized_vectors=self.quantized_vectors[is_selected[self.has_vector]],
        )
