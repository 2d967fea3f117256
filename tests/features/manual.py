"""Generate the reference part of docs/features.md from the families' declarations."""

import inspect
import textwrap
from pathlib import Path

from foldline.features import descriptors
from foldline.features.annotations import families as annotation_families
from foldline.features.pssm import possum

PAGE = Path(__file__).parents[2] / "docs/features.md"
MARKER = "<!-- The rest is written by `python -m tests.features.manual` from the families' declarations. -->\n"
IFEATURE = "AAC DPC CKSAAP DDE GAAC CTDC CTDT CTDD CTriad Moran Geary NMBroto SOCNumber QSOrder PAAC APAAC"
HEADINGS = {
    "sequence": "From the sequence",
    "pssm": "From a profile",
    "ss": "From predicted secondary structure",
    "go": "From GO terms",
}
NOTATION = """\
L is the chain's length, i a position and d a lag, from 1 to `lag` or `k`. In the sequence families x is a scale,
standardized over the twenty amino acids. P is the PSSM's log-odds, Q its percentages divided by 100, and S the
probabilities of helix, strand and coil."""


def format_parameter(name, parameter):
    valid_values = ""
    if parameter.choices:
        valid_values = f" ({', '.join(map(str, parameter.choices))})"
    elif parameter.bounds:
        valid_values = " ({:g} to {:g})".format(*parameter.bounds)
    return f"- `{name}={parameter.default}`: {parameter.help}{valid_values}"


def iter_family_paragraphs(family):
    size = ""
    if not (family.load or family.vocabulary):
        columns = family.bind().columns
        size = f" {len(columns):,} columns, `{columns[0]}` to `{columns[-1]}`."
    yield f"#### `{family.name}`"
    yield textwrap.fill(f"{family.summary}{size} {family.reference}.", 120, break_on_hyphens=False)
    yield inspect.getdoc(family.compute).partition("\n\n")[2]
    if family.parameters:
        yield "\n".join(format_parameter(name, parameter) for name, parameter in family.parameters.items())


def iter_paragraphs():
    rows = ["| Tool | Its name | foldline's name |", "|---|---|---|"]
    rows += [f"| iFeature | {name} | `{name.lower()}` |" for name in IFEATURE.split()]
    rows += [f"| POSSUM | {family.name.replace('-', '_')} | `{family.name}` |" for family in possum.FAMILIES]
    rows.append("| pssmpro | tpc_pssm | `tpc` (the only name that differs) |")
    yield "Names are case-insensitive, and `_` equals `-`, so these tools' names work unchanged."
    yield "\n".join(rows)
    yield "## The families"
    yield NOTATION
    for kind, heading in HEADINGS.items():
        yield f"### {heading}"
        for family in descriptors.FAMILIES + annotation_families.FAMILIES:
            if family.input == kind:
                yield from iter_family_paragraphs(family)


def render_page():
    return PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER + "\n" + "\n\n".join(iter_paragraphs()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
