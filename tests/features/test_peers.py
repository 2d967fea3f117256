"""Compare with stored outputs of iFeature, POSSUM and PROFEAT, corrected where they depart from the formula."""

import numpy as np
import pandas as pd
import pytest

from foldline.features.properties import append_unknown_row
from foldline.features.pssm import possum
from foldline.features.registry import parse_features
from foldline.features.sequence import correlation
from foldline.schemas.alphabets import AMINO_ACIDS
from tests.features.formulas import Chain, create_batch, list_standard_pairs
from tests.features.manual import IFEATURE


def read_sequences(path):
    return ["".join(record.splitlines()[1:]) for record in path.read_text().split(">")[1:]]


def read_profile(path):
    rows = [cells for cells in map(str.split, path.read_text().splitlines()) if len(cells) == 44]
    numbers = np.array([cells[2:42] for cells in rows], int)
    return Chain("".join(cells[1] for cells in rows), numbers[:, :20], numbers[:, 20:])


def compute_family(name, proteins):
    return parse_features(name)[0].compute(proteins)


def assert_float32_equal(actual, expected, rtol=2e-7):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-10)


@pytest.fixture(scope="module")
def peer_proteins(shared):
    names = ["P31946", "P62258", "Q04917", "P61981", "P31947"]
    return create_batch([read_profile(shared / "peers/inputs" / f"{name}.pssm") for name in names])


@pytest.mark.parametrize("name", IFEATURE.split())
def test_ifeature(shared, peer_proteins, name):
    expected = pd.read_csv(shared / "peers/ifeature" / f"{name}.tsv", sep="\t", index_col=0).to_numpy(copy=True)
    count_columns = {"QSOrder": 40, "PAAC": 20, "APAAC": 20}.get(name, 0)
    expected[:, :count_columns] /= peer_proteins.lengths[
        :, None
    ]  # iFeature puts counts where the formula has fractions
    assert_float32_equal(compute_family(name, peer_proteins), expected)


def assert_possum_equal(name, proteins, expected):
    if name in ("pssm-ac", "pssm-cc"):
        expected = expected * proteins.lengths[:, None]  # POSSUM divides by L once more
    assert_float32_equal(compute_family(name, proteins), expected)


@pytest.mark.parametrize("name", [family.name for family in possum.FAMILIES])
def test_possum(shared, peer_proteins, name):
    path = shared / "peers/possum" / f"{name.replace('-', '_')}.csv"
    assert_possum_equal(name, peer_proteins, pd.read_csv(path, index_col=0).to_numpy())


def test_the_outputs_that_come_with_possum(shared):
    directory = shared / "peers/possum/stored"
    proteins = create_batch([read_profile(path) for path in sorted(directory.glob("*.pssm"))])
    outputs = sorted(directory.glob("*.csv"))
    assert len(outputs) == 7
    assert len(possum.FAMILIES) == 21
    for path in outputs:
        assert_possum_equal(
            path.stem.removeprefix("example_").replace("_", "-"), proteins, pd.read_csv(path).to_numpy()
        )


def count_ph_pairs(sequence):
    return [list_standard_pairs(Chain(sequence), lag).count("PH") for lag in range(1, 31)]


def test_profeat(shared, peer_proteins):
    directory = shared / "peers/profeat"
    sequences = read_sequences(directory / "O14793.fasta") + peer_proteins.sequences()
    proteins = create_batch([Chain(sequence) for sequence in sequences])
    table = pd.read_csv(directory / "computed1437.tsv", sep="\t").iloc[:, 2:].to_numpy().T
    expected = np.hstack([table[:, :837], table[:, 1194:]])
    actual = compute_family("profeat", proteins).astype(float)

    # PROFEAT truncates two of its three scales as it reads them. From those scales, our formulas give its values.
    indices = pd.read_csv(directory / "indices.tsv", sep="\t").query("form == 'as_read' and number > 100")
    truncated_scales = append_unknown_row(indices[list(AMINO_ACIDS)].to_numpy().T)
    for start, formula in (
        (420, correlation.compute_moreau_broto),
        (510, correlation.compute_moran_indices),
        (600, correlation.compute_geary_indices),
    ):
        actual[:, start + 30 : start + 90] = formula(proteins, truncated_scales, 30)[:, 1:].reshape(len(proteins), -1)

    # Its distance from P to H is 0.695, not 0.696.
    np.testing.assert_allclose(actual[:, 837:917], expected[:, 837:917], rtol=1e-4)
    ph_pair_counts = np.array([count_ph_pairs(sequence) for sequence in sequences])
    expected[:, 837:867] += ph_pair_counts * (0.696**2 - 0.695**2)
    expected[:, 867:917] = correlation.compute_pseudo_composition(expected[:, :20] / 100, expected[:, 837:867], 0.1)

    assert_float32_equal(actual[:, :837], expected[:, :837])
    np.testing.assert_allclose(actual[:, 837:], expected[:, 837:], rtol=2e-6, atol=1e-8)  # its constants are float32
