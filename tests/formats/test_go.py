import io

import pytest

from foldline.formats import go
from foldline.formats.io.documents import Block, Document, iter_documents, read_text
from foldline.formats.tables import read_table


def collect_terms(annotations):
    return set().union(*annotations.values())


@pytest.mark.parametrize(
    ("name", "objects", "terms", "negated_count", "first"),
    [
        ("gaf21_not_qualifiers", 6, 7, 3, ("MGI:88276", "GO:1904948")),
        ("gaf22_not_qualifiers", 6, 7, 2, ("MGI:88276", "GO:1904948")),
        ("gaf_goa_yeast", 139, 93, 0, ("A0A023PXA5", "GO:0003674")),
    ],
)
def test_gaf(shared, name, objects, terms, negated_count, first):
    result = go.read_gaf(Block(name, read_text(shared / f"formats/go/{name}.gaf")))
    assert (len(result.terms.keys() | result.negated_terms.keys()), result.errors) == (objects, [])
    assert (len(collect_terms(result.terms)), len(collect_terms(result.negated_terms))) == (
        terms - negated_count,
        negated_count,
    )
    assert first[1] in result.terms[first[0]]


@pytest.mark.parametrize(
    ("name", "proteins", "terms", "first"),
    [("interproscan5_excerpt", 20, 42, "NC_007512.1_2142"), ("interproscan_go_with_source_excerpt", 4, 10, "A0B6J9")],
)
def test_interproscan(shared, name, proteins, terms, first):
    result = go.read_term_lines(Block(name, read_text(shared / f"formats/go/{name}.tsv"))).terms
    assert (len(result), len(collect_terms(result)), next(iter(result))) == (proteins, terms, first)


@pytest.mark.parametrize(
    ("name", "proteins", "terms", "first"),
    [("uniprot_export_excerpt", 60, 192, "A0A0B7P3V8"), ("uniprot_legacy_export_excerpt", 8, 343, "P16070")],
)
def test_uniprot(shared, name, proteins, terms, first):
    (table,) = (
        table for document in iter_documents(shared / f"formats/go/{name}.tsv") for table in read_table(document)
    )
    result = go.read_term_table(table).terms
    assert (len(result), len(collect_terms(result)), next(iter(result))) == (proteins, terms, first)


@pytest.mark.parametrize(
    ("name", "terms", "links", "old_ids", "first"),
    [("slice_heartjogging", 33, 37 + 22, 9, "GO:0002009"), ("slice_viral_gene_silence", 51, 71 + 3, 28, "GO:0002252")],
)
def test_obo(shared, name, terms, links, old_ids, first):
    result = go.read_obo(read_text(shared / f"formats/go/{name}.obo"), name)
    assert (len(result.parents), sum(map(len, result.parents.values())), len(result.replacements)) == (
        terms,
        links,
        old_ids,
    )
    assert next(iter(result.parents)) == first
    old, new = next(iter(result.replacements.items()))
    assert result.add_ancestors([old]) >= {new, "GO:0008150"}


def test_a_qualifier_column_negates_its_row():
    text = "DB\tGENE PRODUCT ID\tQUALIFIER\tGO TERM\nx\tp1\tenables\tGO:0000001\nx\tp1\tNOT|enables\tGO:0000002\n"
    (table,) = read_table(Document("quickgo.tsv", text.encode(), io.BytesIO()))
    annotations = go.read_term_table(table)
    assert annotations.terms == {"p1": {"GO:0000001"}}
    assert annotations.negated_terms == {"p1": {"GO:0000002"}}
