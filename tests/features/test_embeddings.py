import numpy as np
import pytest
import xxhash

from foldline.encoders.batch import EncodedBatch
from foldline.features.embeddings.esm2 import STRUCTURE_HEADS
from foldline.features.registry import get_family, parse_features
from foldline.schemas.proteins import Proteins

UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
LEUCINE_ZIPPER = "RMKQLEDKVEELLSKNYHLENEVARLKKLVGER"
SH3 = "GVTTFVALYDYESRTETDLSFKKGERLQIVNNTEGDWWLAHSLSTGQTGYIPSNYVAPS"


def compute_columns(spec, *sequences):
    (extractor,) = parse_features(spec)
    return dict(zip(extractor.columns, extractor.compute(Proteins.from_sequences(sequences)).T, strict=True))


def stack_units(columns, prefix):
    return np.array([columns[f"{prefix}_{unit}"] for unit in range(320)])


@pytest.mark.parametrize("sequence", [UBIQUITIN, "M", UBIQUITIN * 15])
def test_the_families_agree_on_the_chain_means(sequence):
    means = compute_columns("esm2:8M", sequence)
    segments = compute_columns("esm2-segments:8M", sequence)
    for segment_block, mean_block in (("mean4", "layer4"), ("mean6", "layer6"), ("attention3", "attention3")):
        expected = stack_units(means, f"esm2_{mean_block}")
        np.testing.assert_allclose(stack_units(segments, f"esm2_segments_{segment_block}"), expected, atol=1e-3)
    for layers, layer in (("all", "layer3"), ("last", "layer6")):
        residues = stack_units(compute_columns(f"esm2-residues:8M:layers={layers}", sequence), f"esm2_residues_{layer}")
        assert residues.shape == (320, len(sequence))
        np.testing.assert_allclose(residues.mean(axis=1, keepdims=True), stack_units(means, f"esm2_{layer}"), atol=1e-3)


@pytest.mark.parametrize("size", ["8M", "150M"])
def test_the_segment_family_distinguishes_a_coiled_coil_from_a_sheet(size):
    columns = compute_columns(f"esm2-segments:{size}", LEUCINE_ZIPPER, SH3)
    helix = columns["esm2_segments_HH_1"]
    strand = columns["esm2_segments_EE_1"]
    assert helix[0] > 0.7 > 0.3 > helix[1]
    assert strand[1] > 0.4 > 0.1 > strand[0]


def test_650m_is_pooled_by_the_structure_that_150m_predicts():
    (extractor,) = parse_features("esm2-segments:650M")
    encoder, structure_encoder = extractor.family.compute.create_encoders("cpu", size="650M")
    assert (encoder.config.name, structure_encoder.config.name) == ("650M", "150M")
    batch = EncodedBatch(np.array([0, len(SH3)]), np.ones((len(SH3), 4 * 1280), np.float32), np.ones((1, 7, 1280)))
    (values,) = extractor.family.compute.pool(batch, structure_encoder.encode_batch([SH3]), size="650M")
    columns = dict(zip(extractor.columns, values, strict=True))
    assert columns["esm2_segments_mean33_1279"] == pytest.approx(1)
    assert columns["esm2_segments_EE_1"] == compute_columns("esm2-segments", SH3)["esm2_segments_EE_1"]


def test_the_structure_heads_change_only_with_the_family_version():
    digest = xxhash.xxh3_64_hexdigest(STRUCTURE_HEADS.read_bytes())
    assert (get_family("esm2-segments").version, digest) == (1, "00e95f149d361515")


@pytest.mark.parametrize("family", ["esm2", "esm2-segments"])
def test_values_do_not_depend_on_the_batch(family):
    (extractor,) = parse_features(f"{family}:8M")
    proteins = Proteins.from_sequences(["W" * 90, UBIQUITIN, "J"])
    np.testing.assert_array_equal(extractor.compute(proteins)[1], extractor.compute(proteins.take([1]))[0])
    assert extractor.compute(proteins.take([])).shape == (0, len(extractor.columns))
