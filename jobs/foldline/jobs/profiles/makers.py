"""The interface of everything that computes inputs from sequences."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from foldline.jobs.runner import Runner
from foldline.schemas.alphabets import InputKind
from foldline.schemas.proteins import Proteins
from foldline.schemas.provenance import Origin

INPUT_DESCRIPTIONS: Mapping[InputKind, str] = {
    "pssm": "profiles",
    "ss": "secondary-structure predictions",
    "go": "GO terms",
}
"""The kinds of input that can be computed, as messages name them."""
SEARCHED_KINDS: tuple[InputKind, ...] = ("pssm", "go")


@dataclass(frozen=True)
class RowOrigin:
    """The origin of one protein's input, and whether a search found the homologs that the input needs."""

    origin: Origin
    has_hits: bool = True


@dataclass
class InputBatch:
    """Computed inputs with each row's origin, and an error message for each sequence that failed."""

    proteins: dict[InputKind, list[Proteins]] = field(default_factory=lambda: defaultdict(list))
    origins: dict[InputKind, list[RowOrigin]] = field(default_factory=lambda: defaultdict(list))
    errors: dict[str, str] = field(default_factory=dict)

    def add_rows(self, kind: InputKind, proteins: Proteins, origin: RowOrigin) -> None:
        """Append ``proteins``, which hold the input ``kind`` from ``origin``."""
        self.proteins[kind].append(proteins)
        self.origins[kind] += [origin] * len(proteins)


class InputMaker(Protocol):
    """Computes one or more kinds of input. Instances are sent to workers."""

    @property
    def origin(self) -> Origin:
        """The origin of the inputs. Stored inputs with an equal origin are reused."""

    def compute_batch(self, sequences: Sequence[str]) -> InputBatch:
        """Compute the inputs of ``sequences`` on the calling thread."""

    def map_batches(self, runner: Runner, sequences: Sequence[str]) -> Iterator[InputBatch]:
        """Split ``sequences`` into batches, and compute them on ``runner``."""


def count_residues(sequences: Sequence[str]) -> int:
    """Return the total length of ``sequences``."""
    return sum(map(len, sequences))
