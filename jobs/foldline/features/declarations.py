"""Declare a function as a family. Its docstring supplies the summary and the formula of the manual."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from foldline.features.arrays import Array
from foldline.features.column_names import combine_names
from foldline.schemas.alphabets import InputKind
from foldline.schemas.families import Family, Parameter
from foldline.schemas.proteins import Proteins, split_into_batches

ColumnFunction = Callable[..., Sequence[str]]
ComputeFunction = TypeVar("ComputeFunction", bound=Callable[..., Array])

BLOCK_ROWS = 256
SEQUENCE_BLOCK_RESIDUES = 65_536
PROFILE_BLOCK_RESIDUES = 8_192
MAX_LAG = 100


def iter_blocks(proteins: Proteins, max_residues: int) -> Iterator[tuple[slice, Proteins]]:
    """Split a batch into blocks whose temporary arrays fit in the processor's cache.

    Parameters
    ----------
    proteins
        The batch.
    max_residues
        The residue limit of a block.

    Yields
    ------
    rows : slice
        The block's rows of ``proteins``.
    block : Proteins
        A view of those rows.
    """
    for rows in split_into_batches(proteins.lengths, max_residues, BLOCK_ROWS):
        yield rows, proteins.slice_rows(rows)


def get_summary(function: Callable[..., Array]) -> str:
    """Return the first line of ``function``'s docstring."""
    return (inspect.getdoc(function) or "").partition("\n")[0]


def create_lag_parameter(default: int, description: str = "the maximum lag") -> Parameter:
    """Return an integer parameter from 1 to ``MAX_LAG``, with this ``default`` and ``description``."""
    return Parameter(default, description, bounds=(1, MAX_LAG))


class FamilyGroup(list[Family]):
    """The families of one module."""

    def declare(
        self,
        name: str,
        kind: InputKind,
        reference: str,
        columns: ColumnFunction | Sequence[str],
        *,
        version: int = 1,
        **parameters: Parameter,
    ) -> Callable[[ComputeFunction], ComputeFunction]:
        """Create a decorator that adds a function to this group as a family.

        The function is called on one block at a time. It returns an array per protein, which is flattened.

        Parameters
        ----------
        name, kind, reference, version
            The family's ``name``, ``input``, ``reference`` and ``version``.
        columns
            The column names, or a function from the settings to them.
        **parameters
            The family's parameters.

        Returns
        -------
        callable
            A decorator that returns the function unchanged.
        """
        list_columns: ColumnFunction = columns if callable(columns) else lambda **_: columns
        block_residues = PROFILE_BLOCK_RESIDUES if kind == "pssm" else SEQUENCE_BLOCK_RESIDUES

        def register_function(function: ComputeFunction) -> ComputeFunction:
            def compute_blocks(proteins: Proteins, **settings: Any) -> Array:
                values = np.empty((len(proteins), len(list_columns(**settings))), np.float32)
                for rows, block in iter_blocks(proteins, block_residues):
                    values[rows] = function(block, **settings).reshape(len(block), -1)
                return values

            compute_blocks.__doc__ = function.__doc__
            summary = get_summary(function)
            self.append(Family(name, version, kind, summary, reference, list_columns, compute_blocks, parameters))
            return function

        return register_function

    def declare_concatenation(self, name: str, summary: str, reference: str, **member_names: str) -> None:
        """Add a family that concatenates the columns of others in this group.

        Parameters
        ----------
        name, summary, reference
            The new family's attributes.
        **member_names
            The name of each member, by the prefix that its columns get.
        """
        families = {family.name: family for family in self}
        members = {prefix: families[member_name] for prefix, member_name in member_names.items()}

        def list_columns(**settings: Any) -> list[str]:
            columns = []
            for prefix, member in members.items():
                columns += combine_names([prefix], member.columns(**_select_settings(member, settings)))
            return columns

        def compute_members(proteins: Proteins, **settings: Any) -> Array:
            blocks = [member.compute(proteins, **_select_settings(member, settings)) for member in members.values()]
            return np.hstack(blocks)

        formula = ", then ".join(f"`{member_name}`" for member_name in member_names.values())
        compute_members.__doc__ = f"{summary}\n\n{formula}."
        parameters: dict[str, Parameter] = {}
        for member in members.values():
            parameters.update(member.parameters)
        version = 1 + sum(member.version - 1 for member in members.values())
        kind = next(iter(members.values())).input
        self.append(Family(name, version, kind, summary, reference, list_columns, compute_members, parameters))


def _select_settings(family: Family, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in family.parameters}
