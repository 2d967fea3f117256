"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

_MAX_SUGGESTION_CANDIDATES = 10_000


class FoldlineError(Exception):
    """Base class of every error that foldline raises deliberately."""


class InputError(FoldlineError, ValueError):
    """An invalid file, option or spec.

    Parameters
    ----------
    cause : str
        What is wrong, with the offending value.
    source : str, optional
        The file or URL.
    line : int, optional
        The line number in ``source``, from 1.
    record : str, optional
        The id of the record.
    hint : str, optional
        How to correct the input.

    Examples
    --------
    >>> print(InputError("'8' is not a residue", source="a.fasta", line=3, record="P1", hint="remove it"))
    a.fasta, line 3, record 'P1': '8' is not a residue; remove it
    """

    def __init__(
        self, cause: str, *, source: str = "", line: int | None = None, record: str = "", hint: str = ""
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.source = source
        self.line = line
        self.record = record
        self.hint = hint

    def __str__(self) -> str:
        location = []
        if self.source:
            location.append(self.source)
        if self.line:
            location.append(f"line {self.line}")
        if self.record:
            location.append(f"record {self.record!r}")
        message = f"{', '.join(location)}: {self.cause}" if location else self.cause
        return f"{message}; {self.hint}" if self.hint else message


class NotFoundError(FoldlineError, LookupError):
    """A name that matches nothing."""

    @classmethod
    def from_choices(cls, category: str, name: str, choices: Iterable[str]) -> "NotFoundError":
        """Build the error for an unknown name, suggesting the closest valid one.

        Parameters
        ----------
        category : str
            What the name should refer to, such as ``label``.
        name : str
            The unknown name.
        choices : iterable of str
            The valid names.

        Returns
        -------
        NotFoundError

        Examples
        --------
        >>> print(NotFoundError.from_choices("label", "clas", ["class", "fold"]))
        there is no label 'clas'; did you mean 'class'?
        """
        choices = sorted(choices)
        matches = get_close_matches(name, choices[:_MAX_SUGGESTION_CANDIDATES], n=1)
        if matches:
            hint = f"did you mean {matches[0]!r}?"
        elif choices:
            hint = f"choose from {format_names(choices)}"
        else:
            hint = "none exists yet"
        return cls(f"there is no {category} {name!r}; {hint}")


class InfrastructureError(FoldlineError):
    """A failure of storage, network or cluster, rather than of the input. The command line exits with status 1."""


class ClusterError(InfrastructureError):
    """A cluster or batch system that cannot be reached, or whose workers failed."""


class StoreError(InfrastructureError):
    """A store that cannot be opened, read or written."""


class DamagedFileError(StoreError):
    """A stored file that is missing, or differs from what was committed."""


def format_names(names: Iterable[str], max_count: int = 8) -> str:
    """List the first few names, for a message.

    Parameters
    ----------
    names : iterable of str
        The names.
    max_count : int, default 8
        How many to show; the rest are counted.

    Returns
    -------
    str

    Examples
    --------
    >>> format_names("abc", max_count=2)
    'a, b and 1 more'
    """
    remaining = iter(names)
    text = ", ".join(islice(remaining, max_count))
    omitted_count = sum(1 for _ in remaining)
    return f"{text} and {omitted_count:,} more" if omitted_count else text
