"""The families end to end: from input files through the store."""

import numpy as np
import pytest

from foldline.features.descriptors import FAMILIES
from foldline.jobs.inputs.records import load_records
from foldline.jobs.transformer import FeatureTransformer
from foldline.platform import Workspace
from foldline.schemas.errors import FoldlineError
from tests.support.proteins import write_fasta

EDGE_CASES = {"odd": "MKXULOBZJ", "stop": "MK*LV", "two": "MK", "one": "A", "again": "MK"}


def list_family_names(*kinds):
    return [
        family.name for family in FAMILIES if family.input in kinds and not (family.per_residue or family.vocabulary)
    ]


def test_unusual_chains_keep_their_rows_and_a_duplicate_is_computed_once(workspace, tmp_path):
    coil = write_fasta(
        tmp_path / "coil.fasta", {protein_id: "C" * len(sequence) for protein_id, sequence in EDGE_CASES.items()}
    )
    workspace.ingest("edge_cases", write_fasta(tmp_path / "in.fasta", EDGE_CASES), ss=coil)
    features = list_family_names("sequence", "ss")
    assert {family["computed"] for family in workspace.extract("edge_cases", features)["families"]} == {4}
    frame = workspace.read_features("edge_cases", features).set_index("id")
    assert list(frame.index) == list(EDGE_CASES)
    assert np.isfinite(frame.to_numpy()).all()
    assert frame.loc["two"].equals(frame.loc["again"])
    assert frame.loc["stop", ["cksaap_KL_gap1", "dpc_KL", "ss_content_residues_C"]].tolist() == [1, 0, 1]


def test_a_missing_profile_is_named_with_the_command_that_makes_it(shared, workspace):
    inputs = shared / "peers/inputs"
    workspace.ingest("five", inputs / "proteins.fasta", pssm=[inputs / "P31946.pssm", inputs / "P62258.pssm"])
    with pytest.raises(FoldlineError, match=r"Q04917.*P61981.*P31947.*foldline profile"):
        workspace.extract("five", "aac,pssm-s")


def test_process_workers_store_what_the_transformer_gives(shared, process_client, tmp_path):
    fasta = shared / "peers/inputs/proteins.fasta"
    profiles = sorted((shared / "peers/inputs").glob("*.pssm"))
    (tmp_path / "patterns.txt").write_text("N-{P}-[ST]-{P}")
    features = [
        *list_family_names("pssm"),
        "profeat",
        f"prosite:file={tmp_path}/patterns.txt",
        f"meme:file={shared}/formats/meme/minimal_protein.meme:p=0.01",
    ]
    with Workspace(tmp_path / "store", process_client, progress=False) as workspace:
        workspace.ingest("five", fasta, pssm=profiles)
        proteins = load_records(workspace.runner, fasta, pssm=profiles).proteins
        expected = FeatureTransformer(features).set_output(transform="pandas").fit_transform(proteins)
        assert workspace.read_features("five", features).drop(columns="id").equals(expected)


def test_go_has_the_datasets_terms_and_keeps_a_protein_without_any(workspace, tmp_path):
    (tmp_path / "go.tsv").write_text("odd\tGO:0005524\ntwo\tGO:0005524 GO:0003677\n")
    workspace.ingest("edge_cases", EDGE_CASES, go=tmp_path / "go.tsv")
    frame = workspace.read_features("edge_cases", "go").set_index("id")
    assert frame.to_dict("list") == {"go_0003677": [0, 0, 1, 0, 0], "go_0005524": [1, 0, 1, 0, 0]}
