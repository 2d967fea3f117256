"""The shipped models, on real proteins."""

import pickle
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from foldline.jobs.inputs.records import load_records
from foldline.jobs.runner import Runner
from foldline.schemas.errors import InputError, NotFoundError
from foldline.schemas.proteins import Proteins
from foldline.structure.chain_pool import CHUNK_CHAINS
from foldline.structure.predictor import BuiltinPredictor
from foldline.structure.weights import (
    ENCODER_SIZES,
    get_secondary_structure_origin,
    get_weights_path,
    load_builtin_model,
)
from tests.support.proteins import make_random_proteins

UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
TAG = "MGSSHHHHHHSSGLVPRGSH"


def predict_table(sequences, model="fast"):
    return BuiltinPredictor.from_name(model).predict_batch(Proteins.from_sequences(sequences))


def predict_rows(*sequences, model="fast"):
    return predict_table(sequences, model).to_pylist()


def predict_file(path, model):
    records = load_records(Runner(), path)
    return dict(zip(records.ids, predict_rows(*records.proteins.sequences(), model=model), strict=True))


def list_folds(row):
    return [domain["fold"] for domain in row["domains"]]


@pytest.fixture(scope="module")
def textbook():
    return predict_file(Path(__file__).with_name("textbook.fasta"), "default")


@pytest.mark.parametrize("model", ENCODER_SIZES)
def test_the_examples_get_their_folds(examples, model):
    rows = list(predict_file(examples / "proteins.fasta", model).values())
    assert [list_folds(row) for row in rows] == [["a.1"], ["b.1"], ["c.37"], ["c.1"], ["d.2"]]
    assert [row["class"] for row in rows] == ["all-alpha", "all-beta", "alpha/beta", "alpha/beta", "alpha+beta"]
    assert [row["cath"] for row in rows] == ["1.10.490.10", "2.60.40.200", "3.40.50.300", "3.20.20.70", "1.10.530.10"]
    assert [row["signal_peptide"] for row in rows] == [0, 0, 0, 0, 18]
    assert min(row["fold_confidence"] for row in rows) > 0.9
    assert rows[0]["ss3"].count("H") > 90
    assert rows[1]["ss3"].count("E") > 45
    assert (rows[3]["fold_name"], rows[3]["cath_name"]) == ("TIM beta/alpha-barrel", "Aldolase class I")


@pytest.mark.parametrize(
    ("accession", "expected"),
    [
        ("P12931", [("b.34", 84, 145), ("d.93", 151, 248), ("d.144", 260, 523)]),
        ("P0CE47", [("c.37", 10, 204), ("b.43", 205, 297), ("b.44", 298, 394)]),
        ("IGG1", [("b.1", 1, 126), ("b.1", 127, 224), ("b.1", 247, 349), ("b.1", 350, 456)]),
    ],
)
def test_multi_domain_proteins_get_their_domains(textbook, accession, expected):
    row = textbook[accession]
    assert list_folds(row) == [fold for fold, _, _ in expected]
    bounds = np.array([(domain["ranges"][0]["start"], domain["ranges"][-1]["end"]) for domain in row["domains"]])
    np.testing.assert_allclose(bounds, [expected_bounds for _, *expected_bounds in expected], atol=16)
    assert row["nearest_domain"] == row["domains"][np.ptp(bounds, axis=1).argmax()]["nearest_domain"]


def test_only_a_seven_helix_protein_has_the_seven_helix_fold(textbook):
    bacteriorhodopsin = textbook["P02945"]
    tetraspanin = textbook["P21926"]
    assert (bacteriorhodopsin["class"], bacteriorhodopsin["superfamily"]) == ("membrane", "f.13.1")
    assert (bacteriorhodopsin["tm_helices"], tetraspanin["tm_helices"]) == (7, 4)
    assert re.fullmatch("i+H+o+H+i+H+o+H+i+", tetraspanin["topology"])
    assert "f.13" not in list_folds(tetraspanin)


def test_a_barrel_has_a_signal_peptide_and_strands(textbook):
    ompa = textbook["P0A910"]
    assert (ompa["signal_peptide"], ompa["tm_helices"]) == (21, 0)
    assert ompa["tm_strands"] == pytest.approx(8, abs=1)
    assert list_folds(ompa) == ["f.4", "d.79"]
    assert ompa["domains"][0]["ranges"][0]["start"] > 21


def test_a_disordered_protein_has_no_domain(textbook):
    assert textbook["P06454"]["disorder_fraction"] > 0.9
    assert textbook["P06454"]["domains"] == []


def test_difficult_proteins_get_no_misleading_call(shared):
    rows = predict_file(shared / "cases/misleading-calls/proteins.fasta", "default")
    for name in ("CLDN1", "PMP22", "GJB2"):
        assert rows[name]["tm_helices"] == 4
        assert "f.13" not in list_folds(rows[name])
    assert list_folds(rows["ADRB2_GPCR"]) == ["f.13"]
    assert list_folds(rows["calmodulin"]) in (["a.39"], ["a.39", "a.39"])
    assert list_folds(rows["insulin_SP"]) == ["g.1"]
    assert list_folds(rows["IkBa_ank"]) == ["d.211"]
    assert rows["SYUA_IDP"]["fold"] == rows["TPM1_coiledcoil"]["fold"] == "unassigned"


@pytest.mark.parametrize("model", ENCODER_SIZES)
def test_a_tag_belongs_to_no_domain(model):
    (domain,) = predict_rows(TAG + UBIQUITIN, model=model)[0]["domains"]
    assert domain["superfamily"] == "d.15.1"
    assert domain["ranges"][0]["start"] == pytest.approx(len(TAG), abs=4)


@pytest.mark.parametrize("model", ENCODER_SIZES)
def test_sequences_without_a_fold_are_unassigned(model):
    sequences = ["M", "YGGFL", "X" * 40, "Q" * 80, "GGGGS" * 12]
    for sequence, row in zip(sequences, predict_rows(*sequences, model=model), strict=True):
        assert {row[column] for column in ("class", "fold", "superfamily", "cath")} == {"unassigned"}
        assert row["domains"] == []
        assert {len(row[column]) for column in ("ss8", "topology", "disorder")} == {len(sequence)}


def test_shuffled_sequences_get_no_fold_and_no_runner_up_outranks_the_best():
    generator = np.random.default_rng(0)
    for row in predict_rows(*("".join(generator.permutation(list(UBIQUITIN))) for _ in range(20))):
        assert (row["fold"], row["nearest_domain"]) == ("unassigned", "")
        assert all(
            fold["confidence"] <= row["fold_confidence"] <= row["class_confidence"] for fold in row["runners_up"]
        )


def test_rows_do_not_depend_on_their_batch():
    sequences = [UBIQUITIN, *make_random_proteins(4).values(), UBIQUITIN]
    table = predict_table(sequences)
    assert table == pa.concat_tables(predict_table([sequence]) for sequence in sequences)


def test_a_process_pool_gives_the_same_rows_as_the_calling_thread():
    sequences = [UBIQUITIN[:length] + TAG[: length % 7] for length in range(47, 77)]
    proteins = Proteins.from_sequences([*sequences, "MKV", UBIQUITIN * 2])
    assert len(sequences) > CHUNK_CHAINS
    predictor = BuiltinPredictor.from_name("fast")
    assert replace(predictor, process_count=2).predict_batch(proteins) == predictor.predict_batch(proteins)


def test_only_a_model_on_a_gpu_gets_a_process_pool():
    predictor = BuiltinPredictor.from_name("fast")
    assert [predictor.to_device(device, 8).process_count for device in ("cpu", "cuda")] == [0, 7]


def test_an_empty_batch_and_an_unknown_model():
    assert predict_table([]) == BuiltinPredictor.from_name("fast").output_schema.empty_table()
    with pytest.raises(NotFoundError, match="did you mean 'fast'"):
        BuiltinPredictor.from_name("fats")


def test_a_chain_longer_than_the_encoder_window_has_domains_to_its_end():
    assert list_folds(predict_rows((UBIQUITIN + "GGGGSGGGGS") * 30)[0]) == ["d.15"] * 30


def test_a_chain_without_a_domain_is_embedded_at_full_length():
    domains = BuiltinPredictor.from_name("fast").embed_domains(Proteins.from_sequences(["MKV", UBIQUITIN]))
    assert [domain.chain_index for domain in domains] == [0, 1]
    assert list(domains[0].ranges) == [(0, 3)]
    scope = load_builtin_model("fast").scope
    indices, _ = scope.search(domains[1].query.vector[None], k=1)
    assert set(scope.labels[indices[0]]) == {"d.15.1"}


def test_a_serialized_model_loads_from_a_path(tmp_path):
    builtin = BuiltinPredictor.from_name("fast")
    (tmp_path / "copy.npz").write_bytes(builtin.to_bytes())
    copy = pickle.loads(pickle.dumps(BuiltinPredictor.from_path(tmp_path / "copy.npz")))
    assert copy.reference == builtin.reference.replace("fast", "copy")
    assert copy.predict_batch(Proteins.from_sequences([UBIQUITIN])) == predict_table([UBIQUITIN])


@pytest.mark.parametrize("fault", ["missing", "empty", "truncated", "other arrays"])
def test_a_file_that_is_not_a_model_is_rejected(tmp_path, fault):
    path = tmp_path / "model.npz"
    if fault == "other arrays":
        np.savez(path, features=np.zeros(3))
    elif fault != "missing":
        path.write_bytes(get_weights_path("fast").read_bytes()[: 0 if fault == "empty" else 100_000])
    with pytest.raises(InputError, match=r"model\.npz.*model file"):
        BuiltinPredictor.from_path(path)


def test_the_origin_of_ss_inputs_is_that_of_the_first_release():
    assert get_secondary_structure_origin() == "built-in model@dbe49181b1bfe0ec"


def test_the_weights_fit_in_a_wheel_of_30_megabytes():
    assert sum(get_weights_path(name).stat().st_size for name in ENCODER_SIZES) < 28_000_000


@pytest.mark.parametrize("name", ENCODER_SIZES)
def test_every_scope_label_has_its_name_and_every_superfamily_a_vector(name):
    model = load_builtin_model(name)
    assert len(model.scope.superfamilies.fold_offsets) > 1250
    assert len(model.cath.superfamilies.labels) > 6600
    assert model.scope.has_vector.all()
    assert model.cath.superfamilies.vector_counts.all()
    assert all(map(model.scope.hierarchy.get_name, model.scope.superfamilies.labels))
