import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.formats.bare_sequences import parse_bare_sequences
from foldline.formats.fasta import parse_fasta
from foldline.formats.io.documents import Block, read_text
from foldline.formats.records import ParseOptions

CLEAN_FASTA = ">a first one\nMKVLAAGIW\nDEQR\n>b\nWYPH\n"
UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
GLUCAGON = "HSQGTFTSDYSKYLDSRRAQDFVQWLMNT"


def parse_text(text, **options):
    return parse_fasta(Block("in.fa", text), ParseOptions(**options))


def parse_sequences(text, **options):
    records = parse_text(text, **options)
    assert records.errors == []
    return [sequence.decode() for sequence in records.sequences]


def wrap_text(text, width):
    return "".join(text[start : start + width] + "\n" for start in range(0, len(text), width))


def format_listing(sequence, line_format):
    lines = []
    for start in range(0, len(sequence), 60):
        part = sequence[start : start + 60]
        groups = wrap_text(part, 10).replace("\n", " ").strip()
        lines.append(line_format.format(first=start + 1, last=start + len(part), groups=groups))
    return "\n".join(lines) + "\n"


GENBANK_LISTING = "ORIGIN\n" + format_listing(UBIQUITIN.lower(), "{first:9} {groups}") + "//\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_FASTA.lower(),
        CLEAN_FASTA.rstrip(),
        CLEAN_FASTA.replace("\n", "\n\n"),
        CLEAN_FASTA.replace("\n", " \t\n"),
        CLEAN_FASTA.replace(">", ">  "),
        CLEAN_FASTA.replace(">", "  >"),
        CLEAN_FASTA.replace(">", "\ufeff>"),
        CLEAN_FASTA.replace("AAG", " A\xa0A G "),
        CLEAN_FASTA.replace("DEQR", "de qr"),
        CLEAN_FASTA.replace("QR", "QR*").replace("PH", "PH*\n"),
        CLEAN_FASTA.replace("AAG", "-A..A-G"),
        CLEAN_FASTA.replace("DEQR", "; a comment, 2020\nDEQR\n# another"),
        "My 2 proteins -> a table\n=====\n\n" + CLEAN_FASTA,
    ],
)
def test_formatting_does_not_change_the_records(text):
    records = parse_text(text)
    assert records.errors == []
    assert records.ids == ["a", "b"]
    assert records.descriptions == ["first one", ""]
    assert records.sequences == [b"MKVLAAGIWDEQR", b"WYPH"]


@given(st.lists(st.randoms(use_true_random=True), min_size=1, max_size=4), st.integers(10, 80))
def test_wrapping_does_not_change_the_records(generators, width):
    sequences = ["".join(rng.choices("ACDEFGHIKLMNPQRSTVWYXZ", k=rng.randint(1, 4) * width)) for rng in generators]
    text = "".join(f">{index}\n{wrap_text(sequence, width)}" for index, sequence in enumerate(sequences))
    records = parse_text(text)
    assert records.sequences == [sequence.encode() for sequence in sequences]
    assert [text.split("\n")[line - 1] for line in records.lines] == [f">{index}" for index in range(len(sequences))]
    assert records.line_count == text.count("\n")


def test_rare_letters_and_inner_stops_keep_their_positions():
    assert parse_sequences(">a\nMKXULOBZJ\n>b\nMK*V*\n>c\nA\n>d\nMK.VW.") == ["MKXULOBZJ", "MKXV", "A", "MKXVW"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (">a\nMK.VW\n>b\nMKIVW\n>c\nMRIVW\n", ["MKVW", "MKIVW", "MRIVW"]),
        (">a\nMK.VW\n>b\nM-IVW\n", ["MKVW", "MIVW"]),
        (">a\nMK.VW\n>b\nMKIV\n", ["MKXVW", "MKIV"]),
        (">a\nMK.VW.\n>b\nMKIVW.\n>c\nMRIVW.\n", ["MKXVW", "MKIVW", "MRIVW"]),
    ],
)
def test_a_dot_is_a_gap_only_in_an_alignment(text, expected):
    assert parse_sequences(text) == expected


@pytest.mark.parametrize(
    ("text", "line", "cause", "valid_sequences"),
    [
        (">a\nMKV\nLA8G\n>b\nWY", 3, "the digit '8'", [b"WY"]),
        (">a\nMKV 8\n", 2, "the digit '8'", []),
        (">a\nMKV\n\nFOLD(2) Globins\n>b\nWY", 4, "'FOLD(2) Globins' stands between records", [b"MKV", b"WY"]),
        (">a\nMKV\nAll beta\n>b\nWY", 3, "'All beta' stands between records", [b"MKV", b"WY"]),
        (">a\nMKV\n>b\nWY\nend of file\n", 5, "'end of file' stands between", [b"MKV", b"WY"]),
        (f">a\nHeat shock protein - yeast\n{GLUCAGON}\n", 2, "is text, not residues", []),
        (f">a\nKeratin\n{GLUCAGON}\n", 2, "'Keratin' is text", []),
        (f">a\nHEMOGLOBIN\n{GLUCAGON}\n", 2, "'HEMOGLOBIN' is text", []),
        (">a\n\n>b\nWY", 1, "empty", [b"WY"]),
        (">b\nWY\n>a\n--*", 3, "empty", [b"WY"]),
        (">a\nSequence unavailable\n", 1, "no sequence", []),
        (">a\nSEQUENCE UNAVAILABLE\n", 1, "no sequence", []),
        (">a\nnan\n", 1, "no sequence", []),
        (">a\n#N/A\n", 1, "no sequence", []),
        (f">a\nNA\n>b\n{GLUCAGON}", 1, "no sequence", [GLUCAGON.encode()]),
        (">b\nWY\n>a\nATGGCGTACGTTAGCNNA", 3, "`molecule=protein`", [b"WY"]),
        (">a\naugcuuagcgau", 1, "RNA", []),
        (">101d_A mol:na length:6\nCGCGCG", 1, "DNA", []),
        (">1ABC_2|Chain B|DNA (5'-D(*TP*TP*TP*T)-3')|\nTTTT", 1, "DNA", []),
        (">\nMKV\n>b\nWY", 1, "no id", [b"WY"]),
        (f"\n{GLUCAGON}\n>b\nWY", 2, "no id", [b"WY"]),
        ("MQIFVKTLTG KTITLEVEPS DTIEN\n>b\nWY", 1, "no id", [b"WY"]),
        ("  1 mqifvktltg ktitl\n>b\nWY", 1, "no id", [b"WY"]),
        ("GLFDIVKK\n>b\nWY", 1, "no id", [b"WY"]),
        (">a\nMKV>b\nWY", 2, "start each header on a new line", []),
        (">a\nMKVW:WYPH", 2, "':' and '/' separate chains", []),
        (">a\nGly-Aib-Phe-Lys", 1, "'Aib' is not the three-letter code", []),
        (">a\nDansyl-GLFDI", 1, "'Dansyl' is a chemical group", []),
        (">a\nK.GLFDIVK.A", 1, "flanking residues", []),
        (">a\n" + GENBANK_LISTING.replace(" 61 ", "121 "), 4, "given as 121, but it is 61", []),
        (f">a\n{GLUCAGON}\n{'H' * 31}\n", 1, "31 symbols for 29 residues", []),
        (f">a\n{GLUCAGON}\n{'CCHHHHHHEE' * 2}\n", 1, "20 symbols for 29 residues", []),
        (f">a\n{'CCHHHHHHEE' * 3}\n", 1, "per-residue states, not a protein", []),
        (">a\nMKß", 2, "'ß'", []),
        pytest.param(">a\n" + "M" * 100_001, 1, "limit of 100,000", [], id="too long"),
    ],
)
def test_errors_name_the_line_and_the_cause(text, line, cause, valid_sequences):
    records = parse_text(text)
    (error,) = records.errors
    assert (error.source, error.line) == ("in.fa", line)
    assert cause in str(error)
    assert records.sequences == valid_sequences


@pytest.mark.parametrize(
    "sequence",
    ["A" * 50, "GAGAGT" * 20, "GATTACA", "N" * 30, "M" * 100_000, "NA", "MISSING", "EMPTY", "ALAALA", "METSER", "GCUG"],
    ids=lambda sequence: sequence[:7],
)
def test_repeats_and_word_like_peptides_are_proteins(sequence):
    assert parse_sequences(f">a\n{sequence}") == [sequence]


def test_a_file_name_may_mark_a_short_record_as_dna():
    assert parse_sequences(">a\nATGAAA") == ["ATGAAA"]
    assert "DNA" in str(*parse_fasta(Block("genes.ffn", ">a\nATGAAA")).errors)


def test_the_user_can_declare_a_protein():
    assert parse_sequences(">a\nGTGATGTGCGTGATG", is_protein=True) == ["GTGATGTGCGTGATG"]


@pytest.mark.parametrize(
    ("text", "notice_count"),
    [
        ("Gly-Leu-Phe-His", 1),
        ("GlyLeuPheHis", 1),
        ("GLY LEU\nPHE HIS", 1),
        ("GLYLEUPHEHIS", 1),
        ("H-Gly-Leu-Phe-His-OH", 2),
        ("Ac-GLFH-NH2", 1),
        ("H-GLFH-OH", 1),
        ("GLFH-amide", 1),
        ("AcGLFH amide", 1),
        ("G-L-F-H", 0),
    ],
)
def test_peptide_notation_is_converted_with_a_notice(text, notice_count):
    records = parse_text(f">a\n{text}\n")
    assert records.sequences == [b"GLFH"]
    assert records.notices.total() == notice_count


def test_a_histidine_before_a_gap_is_no_end_group():
    assert parse_sequences(">a\nH-GLF\n") == ["HGLF"]


@pytest.mark.parametrize(
    "listing",
    [
        GENBANK_LISTING,
        format_listing(UBIQUITIN, "     {groups} {last:9}"),
        format_listing(UBIQUITIN, "{first} {groups} {last}"),
        f"   10   20   30   40   50\n{wrap_text(UBIQUITIN[:50], 10).replace(chr(10), ' ')}\n 60  70\n{UBIQUITIN[50:]}",
    ],
    ids=["genbank", "embl", "both ends", "uniprot"],
)
def test_numbered_listings_are_read_with_or_without_a_header(listing):
    assert parse_sequences(f">a\n{listing}") == [UBIQUITIN]
    assert parse_bare_sequences(Block("text", listing)).sequences == [UBIQUITIN.encode()]


@pytest.mark.parametrize("width", [60, 100])
@pytest.mark.parametrize(
    "annotation", ["CCEEEEHHHH", "SSSSSOOOOO", "0001100000", "11hhhhh222", "---HHH--EE", "NNNNNBBNNN"]
)
def test_an_annotation_line_becomes_a_label(annotation, width):
    annotation = (annotation * 8)[: len(UBIQUITIN)]
    records = parse_text(f">plain\n{GLUCAGON}\n>a\n{wrap_text(UBIQUITIN, width)}{wrap_text(annotation, width)}")
    assert records.sequences == [GLUCAGON.encode(), UBIQUITIN.encode()]
    assert records.labels == {"annotation": ["", annotation]}


def test_a_low_complexity_tail_of_a_wrapped_sequence_stays_residues():
    sequences = [UBIQUITIN[:60] + "GGGGS" * 12, UBIQUITIN]
    assert parse_sequences("".join(f">p\n{wrap_text(sequence, 60)}" for sequence in sequences)) == sequences


def test_labels_in_headers():
    text = ">a|1|training\nMKV\n>b TARGET=x SET=train VALIDATION=True note\nMKV\n>c OS=Homo sapiens\nMKV\n"
    records = parse_text(text)
    assert records.labels == {"label": ["1", "", ""], "split": ["training", "validation", ""], "target": ["", "x", ""]}
    assert records.descriptions == ["", "note", "OS=Homo sapiens"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mkv laag", [("", "MKVLAAG")]),
        (wrap_text(UBIQUITIN, 60), [("", UBIQUITIN)]),
        (wrap_text(UBIQUITIN, 60).replace("\n", "\n\n"), [("", UBIQUITIN)]),
        (wrap_text(UBIQUITIN, 50), [("", UBIQUITIN)]),
        (wrap_text(UBIQUITIN, 30), [("", UBIQUITIN)]),
        (f"TEST SEQ\n{UBIQUITIN}", [("TEST", UBIQUITIN)]),
        (format_listing(UBIQUITIN, "{groups}"), [("", UBIQUITIN)]),
        (f"{UBIQUITIN}\n{GLUCAGON}", [("", UBIQUITIN), ("", GLUCAGON)]),
        (f"{GLUCAGON}\n{GLUCAGON[::-1]}", [("", GLUCAGON), ("", GLUCAGON[::-1])]),
        (f"{UBIQUITIN[:60]}\nA{UBIQUITIN[1:60]}", [("", UBIQUITIN[:60]), ("", "A" + UBIQUITIN[1:60])]),
        (wrap_text(UBIQUITIN, 60) * 2, [("", UBIQUITIN), ("", UBIQUITIN)]),
        (GENBANK_LISTING * 2, [("", UBIQUITIN), ("", UBIQUITIN)]),
        ("GLFDI\nKWKLF\nRRW", [("", "GLFDI"), ("", "KWKLF"), ("", "RRW")]),
        ("Gly-Leu-Phe\nAc-KWK-NH2", [("", "GLF"), ("", "KWK")]),
        (f"Ubiquitin\n{wrap_text(UBIQUITIN, 30)}", [("Ubiquitin", UBIQUITIN)]),
        (f"KRAS\n{UBIQUITIN}\n\nmy peptide 2\n{GLUCAGON}", [("KRAS", UBIQUITIN), ("my", GLUCAGON)]),
        (f"keratin\n{GLUCAGON}", [("keratin", GLUCAGON)]),
        (f"sp|P01275|GLUC_HUMAN\n{GLUCAGON}", [("sp|P01275|GLUC_HUMAN", GLUCAGON)]),
        (f"GCG {GLUCAGON}\nUBB {UBIQUITIN}", [("GCG", GLUCAGON), ("UBB", UBIQUITIN)]),
        (f"{GLUCAGON}\n{'C' * 9 + 'H' * 20}", [("", GLUCAGON)]),
        (" \n", []),
    ],
)
def test_text_without_headers(text, expected):
    records = parse_bare_sequences(Block("text", text))
    assert records.errors == []
    assert list(zip(records.ids, map(bytes.decode, records.sequences), strict=True)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("MK\nV8", "line 2: the digit"),
        ("insulin", "is text"),
        (f"{GLUCAGON} {UBIQUITIN}", "several sequences"),
        (f"{GLUCAGON}\nThanks a lot", "line 2: .* is text"),
    ],
)
def test_text_without_headers_drops_no_line(text, message):
    (error,) = parse_bare_sequences(Block("text", text)).errors
    with pytest.raises(type(error), match=message):
        raise error


@pytest.mark.parametrize(
    ("name", "record_count", "first_id", "first_length", "first_residues", "error_count"),
    [
        ("fasta/aaex.fasta", 1, "aaeX", 67, b"MSLFPVIV", 0),
        ("fasta/ncbi_gi_headers.faa", 10, "gi|45478712|ref|NP_995567.1|", 340, b"MVTFETVM", 0),
        ("fasta/rcsb_1ak4.fasta", 2, "1AK4_1|Chains", 165, b"MVNPTVFF", 0),
        ("fasta/trailing_star.faa", 5, "abc_00001", 319, b"MKTRIVSS", 0),
        ("fasta/uniprot_headers.fasta", 8, "sp|P00750|TPA_HUMAN", 562, b"MDAMKRGL", 0),
        ("prosite/vav_human.fasta", 1, "sp|P15498|VAV_HUMAN", 845, b"MELWRQCT", 0),
        ("raw/d640_sequence.txt", 640 - 29, "1etpa1()", 92, b"AGDAEAGQ", 29),
        ("raw/dd_test.txt", 383, "1HBG", 147, b"GLSAAQRQ", 26),
        ("raw/dd_train.txt", 311, "2LHB", 149, b"PIVDTGSV", 26),
        ("raw/dd_train_type_lines.txt", 311, "2LHB", 149, b"PIVDTGSV", 26),
        ("raw/tg.txt", 1612, "d1c52__", 131, b"QADGAKIY", 29),
    ],
)
def test_real_files(shared, name, record_count, first_id, first_length, first_residues, error_count):
    records = parse_text(read_text(shared / "formats" / name))
    assert (len(set(records.ids)), len(records), len(records.errors)) == (record_count, record_count, error_count)
    assert (records.ids[0], len(records.sequences[0])) == (first_id, first_length)
    assert records.sequences[0].startswith(first_residues)
    assert not any(b"FOLD" in sequence for sequence in records.sequences)
    assert records.labels == {}
