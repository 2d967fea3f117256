import json
import re
import shutil
import subprocess
from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from foldline.features.annotations.go_terms import MAX_TERMS
from foldline.features.annotations.motifs import compute_score_threshold, count_pattern_hits
from foldline.features.registry import parse_features
from foldline.formats.prosite import parse_pattern, read_prosite
from foldline.schemas.alphabets import AMINO_ACIDS
from foldline.schemas.errors import InputError
from foldline.schemas.proteins import Proteins


def create_extractor(spec):
    return parse_features(spec)[0]


def count_matching_substrings(pattern, sequence):
    """Count the matches of a PROSITE pattern with a regular expression."""
    body = pattern.strip("<>").replace("-", "").replace("x", ".")
    for old, new in (("{", "[^"), ("}", "]"), ("(", "{"), (")", "}")):
        body = body.replace(old, new)
    internal_regex = re.compile(body.replace(">", ""))
    terminal_regex = re.compile(re.sub(r"\[(\w+)>\]", r"[\1]?", body))
    count = sum(
        bool((terminal_regex if stop == len(sequence) else internal_regex).fullmatch(sequence, start, stop))
        for start in ([0] if pattern.startswith("<") else range(len(sequence)))
        for stop in ([len(sequence)] if pattern.endswith(">") else range(start + 1, len(sequence) + 1))
    )
    return min(count, 1) if pattern.startswith("<") else count


elements = st.tuples(
    st.sampled_from(["A", "C", "x", "[AD]", "{C}"]), st.sampled_from(["", "", "(2)", "(0,2)", "(1,3)"])
).map("".join)
patterns = st.tuples(
    st.sampled_from(["", "", "<"]),
    st.lists(elements, min_size=1, max_size=4).map("-".join),
    st.sampled_from(["", "", ">", "-[C>]"]),
).map("".join)


@given(st.lists(patterns, min_size=1, max_size=6), st.lists(st.text("ACDX", min_size=1, max_size=70), min_size=1))
def test_pattern_hits_are_those_of_a_regular_expression(texts, sequences):
    texts = [text for text in texts if any("(0" not in part and part != "[C>]" for part in text.strip("<").split("-"))]
    assume(texts)
    hits = count_pattern_hits(Proteins.from_sequences(sequences), [parse_pattern(text) for text in texts])
    assert hits.tolist() == [[count_matching_substrings(text, sequence) for text in texts] for sequence in sequences]


def test_pattern_hits_are_fuzzpros(shared, require_dependency, tmp_path):
    require_dependency(shutil.which("fuzzpro"), "EMBOSS")
    records = (shared / "data/fold/edd.fasta").read_text().split(">")[1:]
    sequences = ["".join(record.splitlines()[1:]) for record in records[::4]] + ["AGLAAAELTLRPRCGAPDL", "CXAAACCC"]
    (tmp_path / "in.fasta").write_text("".join(f">s{row}\n{sequence}\n" for row, sequence in enumerate(sequences)))
    texts = [
        "N-{P}-[ST]-{P}",
        "C-x(2,4)-C",
        "[RK]-x(2,3)-[DE]-x(2,3)-Y",
        "<M-x(0,3)-[ST]",
        "[KR]-x(1,2)>",
        "A(2,4)-{A}",
        "C-{A}-A",
    ]
    texts += [read_prosite(path.read_text(), "")[0].text for path in (shared / "formats/prosite").glob("ps00*")]
    (tmp_path / "patterns.txt").write_text("\n".join(texts))
    counts = create_extractor(f"prosite:file={tmp_path}/patterns.txt").compute(Proteins.from_sequences(sequences))
    for column, text in zip(counts.T, texts, strict=True):
        command = [
            "fuzzpro",
            "-auto",
            "-stdout",
            "-rformat",
            "excel",
            "-sequence",
            "in.fasta",
            "-pattern",
            text.strip("."),
        ]
        report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        rows = [int(row) for row in re.findall(r"^s(\d+)\t", report, re.MULTILINE)]
        assert column.tolist() == np.bincount(rows, minlength=len(sequences)).tolist(), text
    assert counts.any(axis=0).sum() >= 9


def test_a_files_content_is_the_setting_and_its_path_is_not(tmp_path):
    for name, text in (("a", "one A-C"), ("b", "# a copy\none  a-c."), ("c", "one A-D")):
        (tmp_path / name).write_text(text)
    a, b, c = (create_extractor(f"prosite:file={tmp_path / name}") for name in "abc")
    assert a.key == b.key != c.key
    assert json.loads(json.dumps(a.settings)) == a.settings


def test_prosite_finds_its_file_by_variable_or_default_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FOLDLINE_PROSITE", raising=False)
    with pytest.raises(InputError, match="prosite:file=PATH"):
        create_extractor("prosite")
    (tmp_path / "prosite.dat").write_text("here A-C")
    assert create_extractor("prosite").columns == ["prosite_here"]
    (tmp_path / "other").write_text("a'b A-C\nA.B A-D")
    monkeypatch.setenv("FOLDLINE_PROSITE", "other")
    assert create_extractor("prosite").columns == ["prosite_a_b", "prosite_A_B_2"]


@given(st.integers(0, 1000), st.sampled_from([0.3, 0.01, 1e-3, 1e-9]))
def test_the_threshold_is_that_of_all_possible_kmers(seed, p):
    random = np.random.default_rng(seed)
    scores = random.integers(-40, 40, (3, 20))
    background = random.dirichlet([5] * 20)
    kmers = np.array(list(product(range(20), repeat=3)))
    totals = scores[range(3), kmers].sum(axis=1)
    probabilities = background[kmers].prod(axis=1)
    threshold = compute_score_threshold(scores, background, p)
    assert probabilities[totals >= threshold].sum() <= p < probabilities[totals >= threshold - 1].sum()


def test_meme_counts_the_windows_that_reach_the_threshold(shared):
    meme = create_extractor(f"meme:file={shared}/formats/meme/meme4_lipocalin_oops.txt:p=0.02")
    sequences = ["".join(np.random.default_rng(n).choice([*AMINO_ACIDS, "X"], n)) for n in (300, 1, 11, 500)]

    def count_hits(sequence, scores, threshold):
        windows = [sequence[i : i + len(scores)] for i in range(len(sequence) - len(scores) + 1)]
        return sum(
            sum(row[AMINO_ACIDS.index(letter)] for row, letter in zip(scores, window, strict=True)) >= threshold
            for window in windows
            if "X" not in window
        )

    motifs = list(zip(meme.settings["scores"], meme.settings["thresholds"], strict=True))
    expected = [[count_hits(sequence, *motif) for motif in motifs] for sequence in sequences]
    assert meme.compute(Proteins.from_sequences(sequences)).tolist() == expected
    assert np.any(expected, axis=0).all()


def test_meme_finds_the_sites_that_its_report_lists(shared):
    path = shared / "formats/meme/meme4_lipocalin_oops.txt"
    sites = re.findall(r"\(\s*\d+\) ([A-Z]+)  1", path.read_text())
    meme = create_extractor(f"meme:file={path}")
    assert meme.columns == ["meme_GACPEVKPVENFDISKFAGTWYEIAK", "meme_FWVLDTDYKNY"]
    assert meme.compute(Proteins.from_sequences(sites)).tolist() == [[1, 0]] * 5 + [[0, 1]] * 5


def create_annotated_proteins(*terms):
    return Proteins.from_sequences(["MKV"] * len(terms), go=terms)


def test_go_has_a_column_for_each_known_term():
    go = create_extractor("go")
    training = create_annotated_proteins(["GO:0000002"], ["GO:0000001=0.5", "GO:0000002"])
    go = go.with_terms(go.family.vocabulary(training))
    assert go.columns == ["go_0000001", "go_0000002"]
    assert go.compute(training).tolist() == [[0, 1], [0.5, 1]]
    assert go.compute(create_annotated_proteins([], ["GO:0000009"])).tolist() == [[0, 0], [0, 0]]


def test_go_propagates_terms_to_their_ancestors(tmp_path):
    links = {1: "", 2: "is_a: GO:0000001 ! root", 3: "relationship: part_of GO:0000002", 4: "is_a: GO:0000001"}
    links[2] += "\nalt_id: GO:0000022"
    stanzas = [f"[Term]\nid: GO:000000{number}\nname: term\n{link}\n" for number, link in links.items()]
    (tmp_path / "go.obo").write_text("format-version: 1.2\n\n" + "\n".join(stanzas))
    go = create_extractor(f"go:obo={tmp_path}/go.obo").with_terms(["GO:0000003"])
    assert go.columns == ["go_0000001", "go_0000002", "go_0000003"]
    assert go.compute(create_annotated_proteins(["GO:0000022", "GO:0000003=0.5"], ["GO:0000004"])).tolist() == [
        [1, 1, 0.5],
        [1, 0, 0],
    ]


def test_too_many_terms_are_refused():
    with pytest.raises(InputError, match="go takes at most 20,000"):
        create_extractor("go").with_terms(f"GO:{number:07}" for number in range(MAX_TERMS + 1)).compute(
            create_annotated_proteins([])
        )
