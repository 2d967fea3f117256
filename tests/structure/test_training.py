"""``train-builtin`` on a small excerpt of the public data sets."""

import shutil
from importlib.util import find_spec

import numpy as np
import pytest

from foldline.formats.io.documents import read_text
from foldline.platform import Workspace
from foldline.schemas.errors import FoldlineError, InputError
from foldline.schemas.proteins import Proteins
from foldline.structure.predictor import BuiltinPredictor
from foldline.structure.serialization import load_model
from foldline.structure.training.datasets import DomainRecord, read_cath, read_scope
from foldline.structure.training.hidden_states import HiddenStateCache
from foldline.structure.training.references import select_representatives
from foldline.structure.training.synthetic import join_domains
from foldline.structure.weights import load_builtin_backbone

FOLDS = ["a.4", "b.34", "d.58", "g.3"]
CATH_TOPOLOGIES = ("1.10.10", "2.30.30", "3.30.70")
SH3_DOMAIN = "GVTTFVALYDYESRTETDLSFKKGERLQIVNNTEGDWWLAHSLSTGQTGYIPSNYVAPSD"


def read_records(path, max_size):
    records = [f">{record}\n" for record in f"\n{read_text(path)}".split("\n>")[1:]]
    return [record for record in records if len(record) < max_size]


def write_excerpt(source, target):
    """Write short members of a few folds, and a few short chains of every other set."""
    files = {}
    domains = read_records(source / "scop/astral40-2.08.fa.gz", 190)
    files["scop/astral40.fa"] = []
    for fold in FOLDS:
        members = [record for record in domains if f" {fold}." in record]
        files["scop/astral40.fa"] += members[:: max(len(members) // 24, 1)][:24]
    descriptions = read_text(source / "scop/dir.des.scope.2.08-stable.txt.gz").splitlines(keepends=True)
    files["scop/dir.des.txt"] = [line for line in descriptions if "\tcf\t" in line or "\tsf\t" in line]
    chains = read_text(source / "scop/chains-2.08.tsv.gz").splitlines(keepends=True)
    short_chains = [line for line in chains[1:] if len(line) < 170]
    files["scop/chains.tsv"] = [chains[0], *short_chains[:6], *[line for line in short_chains if ";" in line][:6]]
    cath_domains = read_records(source / "cath/cath44-40.fasta.gz", 110)
    files["cath/cath.fasta"] = [record for record in cath_domains if record.split()[2] == "validation"][:3]
    for topology in CATH_TOPOLOGIES:
        files["cath/cath.fasta"] += [record for record in cath_domains if f" {topology}." in record][:60]
    for part in (0, 3):
        files[f"membrane/tmbed-part{part}.fasta"] = read_records(source / f"membrane/tmbed-part{part}.fasta.gz", 260)[
            :8
        ]
    disorder = read_records(source / "tasks/chezod/chezod.fasta.gz", 600)
    files["tasks/chezod/chezod.fasta"] = disorder[:6] + [record for record in disorder if "SET=test" in record][:3]
    for name, count in (("netsurfp2-train", 24), ("cb513", 3), ("ts115", 2)):
        for kind in ("", ".dssp8"):
            (path,) = (source / "secondary").glob(f"{name}{kind}.fasta*")
            files[f"secondary/{name}{kind}.fasta"] = read_records(path, 110)[:count]
    for name, lines in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_text("".join(lines))
    for name in ("cath/cath-names-v4_4_0.txt.gz", "membrane/tmbed-blacklist.txt"):
        shutil.copyfile(source / name, target / name)


@pytest.fixture(scope="module")
def directory(shared, torch, tmp_path_factory):
    directory = tmp_path_factory.mktemp("train-builtin")
    write_excerpt(shared / "data", directory / "data")
    return directory


@pytest.fixture(scope="module")
def torch(require_dependency):
    require_dependency(find_spec("torch"), "PyTorch")
    import torch

    return torch


def train_model(directory, output_name, **options):
    with Workspace(directory / "store") as workspace:
        metrics = workspace.train_builtin(
            directory / "data",
            directory / output_name,
            work=directory / "work",
            model="fast",
            limit="cath=2",
            **options,
        )
    return metrics.set_index("measure")["value"]


@pytest.fixture(scope="module")
def metrics(directory):
    return train_model(directory, "first")


def test_a_trained_model_has_learned_and_predicts_from_its_file(directory, metrics, workspace):
    assert metrics["cb513: Q3"] > 0.45
    predictor = BuiltinPredictor.from_path(directory / "first/fast.npz")
    (domain,) = predictor.embed_domains(Proteins.from_sequences([SH3_DOMAIN]))
    scope = predictor.load_model().scope
    assert set(scope.labels[scope.search(domain.query.vector[None], k=3)[0][0]]) == {"b.34.2"}
    sequence = scope.select_domains(scope.labels == "b.34.2").proteins.sequences()[0]
    (row,) = workspace.predict(sequences=sequence, model=directory / "first/fast.npz").to_dict("records")
    assert (row["fold"], row["fold_name"]) == ("b.34", "SH3-like barrel")
    assert row["model"].startswith("fast@")


def test_cross_validation_holds_out_whole_groups_and_domains_of_unknown_family(torch):
    from foldline.structure.training.trials import CV_FOLD_COUNT, find_held_out

    families = [f"a.{fold}.{superfamily}.{family}" for fold, superfamily, family in np.ndindex(6, 3, 3)]
    for depth in (2, 3, 4):
        masks = np.array([find_held_out(families, depth, cv_fold) for cv_fold in range(CV_FOLD_COUNT)])
        groups = masks.reshape(CV_FOLD_COUNT, 6, 3, 3)
        assert (groups[..., 1:].sum(axis=0) == 1).all()
        assert (groups[..., 0] >= groups.any(axis=3)).all()
        if depth < 4:
            members = masks.reshape(CV_FOLD_COUNT, -1, 3 ** (4 - depth))
            assert (members.all(axis=2) == members.any(axis=2)).all()


def test_every_cath_superfamily_gets_its_number_of_vectors():
    domains = [DomainRecord(f"{label}{number}", label, f"M{label * number}") for label in "AC" for number in range(4)]
    domains.append(DomainRecord("single", "D", "MD"))
    selected = select_representatives(domains, {"A0": None}, limit=2)
    assert sorted(domain.label for domain in selected) == ["A", "C", "C", "D"]
    assert len(select_representatives(domains, {"A0": None}, limit=None)) == len(domains) - 1
    assert select_representatives([], {}, limit=2) == []


def test_folds_only_keeps_the_shipped_residue_head(directory):
    train_model(directory, "third", folds_only=True)
    backbone = load_model(directory / "third/fast.npz").heads.backbone
    assert backbone.residue_head_digest == load_builtin_backbone("fast").residue_head_digest
    assert len(backbone.locator.centroids) < 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no file matches scop/dir.des"),
        ({"limit": "scope=many"}, "SET=COUNT"),
        ({"limit": "scop=9"}, "did you mean 'scope'"),
    ],
)
def test_invalid_options_are_rejected_before_any_work(torch, workspace, tmp_path, options, message):
    with pytest.raises(FoldlineError, match=message):
        workspace.train_builtin(tmp_path, tmp_path / "output", work=tmp_path / "work", **options)
    assert not (tmp_path / "work").exists()


def test_official_files_are_read(tmp_path):
    for name in ("scop", "cath"):
        (tmp_path / name).mkdir()
    (tmp_path / "scop/dir.des.txt").write_text("# comment\n1\tcf\ta.1\t-\tGlobin-like\n2\tpx\ta.1.1.1\td9\t9xyz A:\n")
    records = [f">d{number} a.1.1.1 (A:) Globin\nmkv\nla\n" for number in range(3)]
    records += [">unsplit a.1.1.1 (A:) automated matches\nmkvlamkvla\n", ">coil h.1.1.1 (A:) Zipper\nleek\n"]
    (tmp_path / "scop/astral40.fa").write_text("".join(records))
    scope = read_scope(tmp_path)
    assert scope.domains == [DomainRecord(f"d{number}", "a.1.1.1", "MKVLA") for number in range(3)]
    assert scope.hierarchy.names == {"a.1": "Globin-like"}
    (tmp_path / "cath/cath-names.txt").write_text("1.10    6e1fA00    :Orthogonal Bundle\n1.10.8.1    1abcA00    :\n")
    (tmp_path / "cath/cath.fasta").write_text(">one 1.10.8.1 train\nMKV\n>two 1.10.8.1 validation\nMKL\n")
    cath = read_cath(tmp_path)
    assert cath.hierarchy.names == {"1.10": "Orthogonal Bundle"}
    assert [domain.id for domain in cath.domains + cath.test_domains] == ["one", "two"]
    (tmp_path / "cath/cath.fasta").write_text(">one\nMKV\n")
    with pytest.raises(InputError, match="four-level label"):
        read_cath(tmp_path)


def test_the_cache_encodes_each_sequence_once(tmp_path):
    requests = []

    def encode_sequences(sequences, title):
        requests.append(sequences)
        return [np.ones((len(sequence), 2), np.float16) for sequence in sequences]

    cache = HiddenStateCache(tmp_path, encode_sequences)
    cache.add_sequences(["MK", "MK"], "chains")
    cache.add_sequences(["MKV", "MK"], "chains")
    assert requests == [["MK"], ["MKV"]]
    assert cache.read_batch("MKV").get_hidden_states().shape == (3, 2)


def test_joined_chains_hold_their_domains_where_they_say():
    domains = [DomainRecord(letter, letter, letter * 30) for letter in "WYF"]
    for chain in join_domains(domains, 30):
        assert [chain.sequence[start:stop] for ((start, stop),) in chain.domains] == [
            label * 30 for label in chain.labels
        ]
        assert sum(stop - start for start, stop in chain.linkers) == len(chain.sequence) - 30 * len(chain.domains)


def test_the_exported_network_computes_what_the_module_does(torch):
    from foldline.structure.training.networks import NetworkConfig, ResidualModule

    inputs = np.random.default_rng(0).normal(3, 2, (23, 5)).astype(np.float32)
    config = NetworkConfig(width=6, convolution_count=4, epoch_count=1, batch_size=1, learning_rate=1)
    module = ResidualModule(inputs, 3, config)
    expected = module(torch.from_numpy(inputs), torch.tensor([0] * 20 + [1] * 3)).detach().numpy()
    network = module.export_network()
    np.testing.assert_allclose(np.vstack([network(inputs[:20]), network(inputs[20:])]), expected, atol=1e-5)
