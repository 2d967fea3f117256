"""A corrupt file gives a result or a foldline error. ``HYPOTHESIS_PROFILE=long`` runs many more examples."""

import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.formats.io.locations import InMemoryFile
from foldline.jobs.inputs.go_terms import join_terms
from foldline.jobs.inputs.labels import LabelColumns
from foldline.jobs.inputs.protein_index import ProteinIndex
from foldline.jobs.inputs.reader import InputReader
from foldline.jobs.inputs.records import load_records
from foldline.jobs.inputs.residue_labels import join_residue_labels
from foldline.jobs.inputs.tracks import TrackJoin
from foldline.jobs.inputs.user_features import join_user_features
from foldline.jobs.runner import Runner
from foldline.schemas.errors import FoldlineError
from tests.support.samples import build_tar, format_dssp, format_mmseqs_profile, format_pssm, format_ss2_sample

HHM_HEADER = "HHsearch 1.5\nNAME  a\nLENG  3 match states\nHMM    " + "\t".join("ACDEFGHIKLMNPQRSTVWY") + "\n"
HHM_STATE = " 1    1000\t1000\t" + "*\t" * 18 + "1\n       0" + "\t*" * 6 + "\t2000\t0\t0\n\n"
VALID_FILES = {
    "sequence": {
        "a.fa": "Title\n>a one\nMKV*\nFOLD(2)\n>b SET=x\nWY-P\n>c\nMKVLW\nCCHHC\n>d\nAc-Gly-Leu-NH2\n",
        "a.txt": "name\nMKVLWYPHEEQRST\n\n 1 mkvlaagiwd eqr\n14 wy\n//\n",
        "a.csv": 'Title\nid,sequence,class\na,MKV,"x,y"\nb,WY,z\n',
        "b.csv": ",mutant,wt\n0,K2A,MKVLWYPHEEQRSTMKVLWY\n1,V3A:L4P,MKVLWYPHEEQRSTMKVLWY\n",
        "a.pir": ">P1;a\ntitle\nMKV*\n",
        "a.pdb": "HEADER    TOY\nSEQRES   1 A    3  MET LYS VAL\nEND\n",
        "a.tar": build_tar({"a.fa.gz": gzip.compress(b">a\nMKV", mtime=0)})[:2048],
    },
    "labels": {
        "a.tsv": "id\tclass\tlength\na\tx\t1\nb\ty\t2\n",
        "a.csv": '"class"\n"a";"x"\n"b";"y"\n',
        "cluster.tsv": "a\ta\na\tb\n",
        "a.clstr": ">Cluster 0\n0\t3aa, >a... *\n",
    },
    "residue_labels": {"a.fa": ">a\nMKV\n010\n", "a.csv": "id,x,y\na,1;2;3,z\n"},
    "features": {"a.csv": ",id,x,y\n0,a,1,2.5\n1,b,2,1e3\n"},
    "pssm": {
        "a.pssm": format_pssm("MKV", width=3),
        "a.tsv": format_mmseqs_profile(0, "MKV"),
        "a.hhm": HHM_HEADER + "".join(letter + HHM_STATE for letter in "MKV"),
        "a.a3m": ">a\nMKV\n>b\nMrK-\n\0",
        "a.sto": "# STOCKHOLM 1.0\na MK.V\nb M-gI\n//\n",
    },
    "ss": {
        "a.ss2": format_ss2_sample("MKV"),
        "a.horiz": "# PSIPRED HFORMAT\nConf: 919\nPred: CHE\n  AA: MKV\n",
        "a.spd3": "# AA SS P(C) P(E) P(H)\n1 M C 1 0 0\n2 K C 1 0 0\n3 V E 0 1 0\n",
        "a.fas": ">a\nMKV\nCHE\n",
        "a.csv": "id,states\na,CHE\n",
    },
    "dssp": {"a.dssp": format_dssp(("A", [(1, "M", "H"), (3, "V", "E")])), "a.fa": ">a\nH?G\n"},
    "go": {
        "a.gaf": "!gaf-version: 2.2\nDB\ta\tx\tNOT\tGO:0000001\nDB\ta\tx\t\tGO:0000002\n",
        "a.tsv": "Entry\tGene Ontology\na\tx [GO:0000001]\n",
        "a.tar": build_tar({"a.txt": "a GO:0000002", "go.obo": "[Term]\nid: GO:0000002\nis_a: GO:0000001"})[:3072],
    },
}
TOKENS = [*"\n\r\t ,;\"'>#*-.!|09aHX?\0ß²\x1c\u2028", "\n\n", "//", "nan", "1e999", "9" * 30, "\ufeff"]
INSERTIONS = st.one_of(st.sampled_from(TOKENS).map(str.encode), st.binary(max_size=3), st.just(b""))
EDITS = st.lists(st.tuples(st.integers(0, 1000), st.sampled_from([0, 1, 1, 2, 7, 40, 9999]), INSERTIONS), max_size=5)
RUNNER = Runner()


def count_results(kind, file, skip_invalid):
    """Read a file, check that what it gives is valid, and return a count that is positive if it gives anything."""
    reader = InputReader(RUNNER, skip_invalid)
    index = ProteinIndex(["a"], [""], lambda: [b"MKV"])
    labels = LabelColumns(reader, index)
    if kind == "sequence":
        records = load_records(RUNNER, file, skip_invalid=skip_invalid)
        assert all(records.ids)
        assert all(sequence.isalpha() and sequence.isupper() for sequence in records.proteins.sequences())
        return len(records)
    if kind == "labels":
        labels.join_tables([file])
        return len(labels.columns)
    if kind == "residue_labels":
        join_residue_labels(labels, "site", [file])
        return len(labels.columns)
    if kind == "features":
        return len(join_user_features(reader, [("mine", file)], index).vectors_by_row)
    if kind == "go":
        return len(join_terms(reader, [file], index).terms_by_row)
    batches = list(TrackJoin(reader, index, kind).iter_batches([file]))
    for rows, proteins in batches:
        for array in proteins.get_residue_arrays().values():
            assert len(array) == 3 * len(rows)
            assert np.isfinite(array).all()
    return len(batches)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in VALID_FILES for name in VALID_FILES[kind]])
def test_a_corrupt_file_gives_a_result_or_a_foldline_error(kind, name):
    content = VALID_FILES[kind][name]
    content = content.encode() if isinstance(content, str) else content
    assert count_results(kind, InMemoryFile(name, content), skip_invalid=True)

    @given(EDITS, st.booleans())
    def check_edited_file(edits, skip_invalid):
        data = bytearray(content)
        for permille, deleted_count, inserted in edits:
            start = permille * len(data) // 1000
            data[start : start + deleted_count] = inserted
        try:
            count_results(kind, InMemoryFile(name, bytes(data)), skip_invalid)
        except FoldlineError as error:
            assert name in str(error)  # noqa: PT017

    check_edited_file()
