"""Predictions as the data that the browser draws, in a report or on the server's page.

What is shown follows from the predictor's declared schema, so it is the same for any model and any number of rows.
"""

import base64
import json
import zlib
from collections.abc import Iterator
from typing import Any, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from foldline.jobs.predict.results import Predictions
from foldline.jobs.predict.writers import format_records, supports_format
from foldline.platform.reports.pages import PREDICTION_SCRIPTS, Tile, render_page
from foldline.platform.reports.palette import COLOUR_CYCLE, assign_colours
from foldline.schemas.predictors import COLUMN_ROLE_KEY, TRACK_KEY, has_domain_column

_STANDARD_TRACKS = {
    "ss3": ("structure", "Structure"),
    "ss3_confidence": ("confidence", "Confidence"),
    "topology": ("topology", "Topology"),
    "disorder": ("disorder", "Disorder"),
}
"""The kind and title of the per-residue columns that ``Predictor`` names, in the order in which they are drawn."""
_DETAIL_COLUMNS = (
    *("domains", "runners_up", "superfamily", "superfamily_name", "nearest_domain"),
    *("signal_peptide", "tm_helices", "tm_strands", "disorder_fraction"),
)
"""Of a model that finds domains, the columns that a protein's details show in place of the table."""
_DOWNLOADS = {"tsv": ("Table", "predictions"), "gff3": ("Domains and regions", "domains")}


class PredictionView(TypedDict):
    """The argument of ``showPredictions`` in ``predictions.js``."""

    model: str
    reference: str
    tiles: list[Tile]
    columns: list[dict[str, Any]]
    tracks: list[dict[str, Any]]
    data: str
    """The values of all proteins by column, as JSON, compressed by zlib and encoded in Base64."""


def render_prediction_report(predictions: Predictions, title: str) -> str:
    """Return the HTML report of ``predictions``, with the heading ``title``."""
    return render_page("predictions.html", PREDICTION_SCRIPTS, view=build_prediction_view(predictions), source=title)


def build_prediction_view(predictions: Predictions) -> PredictionView:
    """Return everything that the browser needs to show, search and download ``predictions``."""
    outputs = predictions.outputs
    tracks = list(_describe_tracks(outputs))
    columns = list(_describe_columns(outputs, {track["name"] for track in tracks}))
    names = [column[key] for column in columns for key in ("name", "confidence", "names") if column[key]]
    if has_domain_column(outputs.schema):
        names.extend(name for name in _DETAIL_COLUMNS if name in outputs.column_names)
    data = {
        "ids": list(predictions.ids),
        "descriptions": list(predictions.descriptions),
        "sequences": predictions.proteins.sequences(),
        "outputs": {name: _list_values(outputs[name]) for name in names},
        "downloads": list(_list_downloads(predictions)),
    }
    encoded_data = json.dumps(data, separators=(",", ":"), allow_nan=False).encode()
    return {
        "model": predictions.predictor.description,
        "reference": predictions.predictor.reference,
        "tiles": list(_list_tiles(predictions, {track["kind"] for track in tracks})),
        "columns": columns,
        "tracks": tracks,
        "data": base64.b64encode(zlib.compress(encoded_data, 1)).decode(),
    }


def _describe_tracks(outputs: pa.Table) -> Iterator[dict[str, Any]]:
    """The per-residue columns. The browser takes their values from the table download, so they are embedded once."""
    declared_kinds = {field.name: (field.metadata or {}).get(TRACK_KEY, b"").decode() for field in outputs.schema}
    standard_names = []
    if has_domain_column(outputs.schema):
        standard_names = list(_STANDARD_TRACKS)
    elif "ss3_probabilities" in outputs.column_names:
        standard_names = ["ss3", "ss3_confidence"]
    for name in standard_names:
        if name in outputs.column_names:
            kind, title = _STANDARD_TRACKS[name]
            yield {"name": name, "kind": kind, "title": title}
    for name, kind in declared_kinds.items():
        if not kind or name in standard_names:
            continue
        track: dict[str, Any] = {"name": name, "kind": kind, "title": "Confidence" if kind == "confidence" else name}
        if kind == "classes":
            symbols = sorted(set("".join(outputs[name].to_pylist())))
            cycled_colours = {symbol: COLOUR_CYCLE[index % len(COLOUR_CYCLE)] for index, symbol in enumerate(symbols)}
            track["colours"] = list((assign_colours(symbols) or cycled_colours).items())
        elif kind == "values":
            bounds = pc.min_max(pc.list_flatten(outputs[name])).as_py()
            track["range"] = [bounds["min"] or 0.0, bounds["max"] or 0.0]
        yield track


def _describe_columns(outputs: pa.Table, track_names: set[str]) -> Iterator[dict[str, Any]]:
    """The table's predicted values, each with the columns that hold its confidence and its labels' names."""
    has_domains = has_domain_column(outputs.schema)
    fields = [
        field
        for field in outputs.schema
        if field.name not in track_names and COLUMN_ROLE_KEY not in (field.metadata or {})
    ]
    confidence_names = {f"{field.name}_confidence" for field in fields}
    for field in fields:
        confidence_name = f"{field.name}_confidence"
        has_confidence = confidence_name in outputs.column_names
        if field.name in confidence_names or (has_domains and not has_confidence):
            continue
        labels = outputs[field.name]
        if pa.types.is_list(field.type):
            kind = "labels"
            labels = pc.list_flatten(labels)
        else:
            kind = "label" if pa.types.is_string(field.type) else "number"
        colours = {}
        if has_domains and field.name == "class":
            domain_classes = pc.struct_field(pc.list_flatten(outputs["domains"]), "class")
            colours = assign_colours(labels.unique().to_pylist() + domain_classes.unique().to_pylist())
        elif kind != "number" and not has_domains:
            colours = assign_colours(map(str, labels.unique().to_pylist()))
        yield {
            "name": field.name,
            "kind": kind,
            "confidence": confidence_name if has_confidence else None,
            "names": f"{field.name}_name" if has_domains and f"{field.name}_name" in outputs.column_names else None,
            "colours": list(colours.items()),
        }


def _list_values(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)  # JSON has no NaN
    return list(column.to_pylist())


def _list_downloads(predictions: Predictions) -> Iterator[dict[str, Any]]:
    """The output formats, with one record per protein, so that a download can follow the search."""
    for format, (title, file_stem) in _DOWNLOADS.items():
        if format == "tsv" or (
            has_domain_column(predictions.outputs.schema) and supports_format(predictions.predictor, format)
        ):
            header, records = format_records(predictions, format, spreadsheet=True)
            yield {"title": title, "format": format, "stem": file_stem, "header": header, "records": records}


def _list_tiles(predictions: Predictions, track_kinds: set[str]) -> Iterator[Tile]:
    outputs = predictions.outputs
    protein_count = len(predictions)
    residue_count = len(predictions.proteins.residues)

    def count_residues(name: str, state: str) -> int:
        return int(pc.sum(pc.count_substring(outputs[name], state)).as_py())

    def count_proteins(mask: Any) -> int:
        return int(pc.sum(mask).as_py())

    yield Tile("Proteins", f"{protein_count:,}")
    yield Tile("Residues", f"{residue_count:,}")
    if not residue_count:
        return
    if has_domain_column(outputs.schema):
        yield Tile("Domains", f"{len(pc.list_flatten(outputs['domains'])):,}")
        yield Tile("With a fold", f"{count_proteins(pc.not_equal(outputs['fold'], 'unassigned')) / protein_count:.0%}")
    if "structure" in track_kinds:
        yield Tile("Helix", f"{count_residues('ss3', 'H') / residue_count:.0%}")
        yield Tile("Strand", f"{count_residues('ss3', 'E') / residue_count:.0%}")
    if "disorder" in track_kinds:
        yield Tile("Disordered", f"{count_residues('disorder', 'D') / residue_count:.0%}")
    if "topology" in track_kinds:
        yield Tile("Transmembrane", f"{count_proteins(pc.match_substring_regex(outputs['topology'], '[HB]')):,}")
        yield Tile("Signal peptides", f"{count_proteins(pc.match_substring(outputs['topology'], 'S')):,}")
