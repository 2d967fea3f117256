import gzip
import json
import os
import pickle
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from foldline.formats.pssm import read_psiblast
from foldline.jobs.profiles.database_search import select_faster_program
from foldline.jobs.profiles.databases import Database
from foldline.jobs.profiles.input_plan import plan_inputs
from foldline.jobs.profiles.inputs import backfill_inputs
from foldline.jobs.profiles.origins import ORIGINS_SECTION, list_input_origins, read_row_origins
from foldline.platform import Workspace
from foldline.schemas.alphabets import PSSM_COLUMNS
from foldline.schemas.errors import FoldlineError, InputError
from foldline.schemas.proteins import Proteins
from foldline.schemas.provenance import SearchProvenance, dump_origin, load_origin
from foldline.search.process import ProgramError, run_program
from foldline.storage.commit_log import Change
from tests.support.mutations import mutate_sequence
from tests.support.proteins import make_random_proteins, write_fasta
from tests.support.structure import predict_secondary_structure

ORPHAN = "MTYKLILNGKTLKGETTTEAVDAATAEKVFKQYANDNGVDGEWTYDDATKTFTVTE"
KINASE, GLOBIN, LYSOZYME = make_random_proteins(3, seed=5, lengths=(90, 110)).values()
KINASE = KINASE[:40] + "A" + KINASE[41:]
QUERIES = {"kinase": KINASE, "globin": GLOBIN, "orphan": ORPHAN, "nonstandard": "XXUXX", "duplicate": KINASE}
KINASE_TERMS = ["GO:0005524=1", "GO:0016301=0.5"]


def make_database_records():
    """Every kinase has W where the query has A, and half of them have an insertion and a second GO term."""
    records = {}
    for seed in range(8):
        mutant = mutate_sequence(KINASE, 0.7, seed)
        header = f"k{seed} GO:0005524" + ",GO:0016301" * (seed % 2)
        records[header] = mutant[:40] + "W" + mutant[41:70] + "GS" * (seed % 2) + mutant[70:]
    for seed in range(4):
        records[f"sp|G{seed}|GLB"] = mutate_sequence(GLOBIN, 0.7, seed, indels=1)[seed:]
    for seed in range(2):
        records[f"lysozyme{seed}"] = mutate_sequence(LYSOZYME, 0.8, seed)
    return records | make_random_proteins(60, seed=6, lengths=(100, 300))


@pytest.fixture(scope="module")
def database_directory(tmp_path_factory, require_dependency):
    require_dependency(shutil.which("psiblast") and shutil.which("mmseqs"), "BLAST+ and MMseqs2")
    directory = tmp_path_factory.mktemp("with a space")
    write_fasta(directory / "my db.fasta", make_database_records())
    return directory


@pytest.fixture
def db(database_directory, monkeypatch):
    monkeypatch.setenv("FOLDLINE_CACHE", str(database_directory / "cache"))
    return database_directory / "my db.fasta"


@pytest.fixture
def query_workspace(workspace):
    workspace.ingest("set", QUERIES)
    return workspace


def read_input(workspace, kind):
    return workspace.store.read_proteins(workspace.store.datasets.open("set"), kind)


def install_failing_wrapper(program, directory, monkeypatch, condition):
    """Put a script on the PATH that fails if the shell ``condition`` holds, and otherwise runs the real program."""
    script = directory / program
    script.write_text(f'#!/bin/sh\n{condition} && echo test failure >&2 && exit 3\nexec {shutil.which(program)} "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
    return script


def make_blast_database(directory, name, records):
    directory.mkdir(exist_ok=True)
    write_fasta(directory / "input.fasta", records)
    run_program("makeblastdb", ["-in", "input.fasta", "-dbtype", "prot", "-out", name], directory)


@pytest.mark.parametrize("program", ["psiblast", "mmseqs"])
def test_profiles_and_terms_come_from_the_homologs(query_workspace, db, program):
    summary = query_workspace.profile("set", db, program=program, make="pssm,go")
    assert summary["dataset"] == "set@2"
    assert summary["computed"] == 4
    profiles = read_input(query_workspace, "pssm")
    kinase = profiles.take([0])
    assert PSSM_COLUMNS[kinase.scores[40].argmax()] == "W"
    assert kinase.percentages[40].max() > 70
    consensus = np.array(list(PSSM_COLUMNS))[kinase.percentages.argmax(axis=1)]
    assert np.mean(consensus == list(KINASE)) > 0.95
    assert profiles.take([2]).scores[ORPHAN.index("A"), :4].tolist() == [4, -1, -2, -2]
    assert (profiles.take([3]).scores == -1).all()
    row_origins = read_row_origins(query_workspace.store, query_workspace.store.datasets.open("set"), "pssm")
    assert [row.has_hits for row in row_origins] == [True, True, False, False, True]
    origin_text = f"{program} iterations=3 evalue=0.001 db=my_db.fasta@{Database.from_path(db).fingerprint}"
    assert summary["origins"]["pssm"] == {origin_text: 3, f"{origin_text}; no hits: BLOSUM62": 2}
    assert read_input(query_workspace, "go").go[:3] == [KINASE_TERMS, [], []]
    assert query_workspace.read_features("set", "go").iloc[0, 1:].tolist() == [1, 0.5]


def test_profile_equals_psiblast_output(query_workspace, db, tmp_path):
    query_workspace.profile("set", db, program="psiblast")
    make_blast_database(tmp_path, "db", make_database_records())
    write_fasta(tmp_path / "query", {"query": GLOBIN})
    command = (
        "psiblast -query query -db db -num_iterations 3 -evalue 0.001 -inclusion_ethresh 0.001 -out_ascii_pssm out"
    )
    environment = {**os.environ, "BLAST_USAGE_REPORT": "false"}
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True, env=environment)
    expected = read_psiblast((tmp_path / "out").read_text(), "out").arrays["scores"]
    assert np.array_equal(read_input(query_workspace, "pssm").take([1]).scores, expected)


@pytest.mark.parametrize("database_format", ["psiblast", "mmseqs"])
@pytest.mark.parametrize("program", ["psiblast", "mmseqs"])
def test_either_program_searches_either_database_format(workspace, db, database_format, program):
    workspace.ingest("set", {"kinase": KINASE})
    converted = Database.from_path(db).prepare_for_program(database_format, 1)
    workspace.profile("set", converted, program=program, iterations=1, make="go")
    assert read_input(workspace, "go").go == [KINASE_TERMS]


def test_updating_a_member_of_a_blast_alias_invalidates_profiles(workspace, db, tmp_path):
    make_blast_database(tmp_path / "volumes", "first", make_random_proteins(20, seed=7, lengths=(100, 200)))
    make_blast_database(tmp_path / "volumes", "second", {"old GO:0000001": KINASE})
    (tmp_path / "volumes/inner.pal").write_text("TITLE inner\nDBLIST second\n")
    (tmp_path / "outer.pal").write_text('# A comment\nTITLE outer\nDBLIST "volumes/first" volumes/inner\n')
    workspace.ingest("set", {"kinase": KINASE})
    options = {"db": tmp_path / "outer", "program": "psiblast", "make": "go"}
    assert workspace.profile("set", **options)["computed"] == 1
    assert workspace.profile("set", **options)["computed"] == 0
    make_blast_database(tmp_path / "volumes", "second", {"new GO:0000002": KINASE})
    assert workspace.profile("set", **options)["computed"] == 1
    assert read_input(workspace, "go").go == [["GO:0000002=1"]]


def test_a_blast_alias_is_fingerprinted_with_its_subset_list(db, tmp_path):
    make_blast_database(tmp_path, "all", {"kinase": KINASE})
    (tmp_path / "subset.pal").write_text("DBLIST all subset\nSEQIDLIST ids\n")
    fingerprints = set()
    for ids in ("P1\n", "P1\nP2\n"):
        (tmp_path / "ids").write_text(ids)
        fingerprints.add(Database.from_path(tmp_path / "subset").fingerprint)
    assert len(fingerprints) == 2
    (tmp_path / "subset.pal").write_text("DBLIST all deleted\n")
    with pytest.raises(InputError, match=r"subset\.pal: DBLIST names the database 'deleted'"):
        Database.from_path(tmp_path / "subset")


def test_a_database_is_resolved_through_blastdb(workspace, db, tmp_path, monkeypatch):
    make_blast_database(tmp_path / "site", "kinases", {"k GO:0000001": KINASE})
    workspace.ingest("set", {"kinase": KINASE})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BLASTDB", os.pathsep.join([str(tmp_path / "absent"), str(tmp_path / "site")]))
    workspace.profile("set", "kinases", program="psiblast", make="go")
    assert read_input(workspace, "go").go == [["GO:0000001=1"]]
    write_fasta(tmp_path / "kinases", {"local": KINASE})
    assert Database.from_path("kinases").path == tmp_path / "kinases"


def test_stored_results_are_reused(query_workspace, db, tmp_path):
    assert query_workspace.profile("set", db)["computed"] == 4
    assert query_workspace.profile("set", db, make="go")["computed"] == 0
    assert query_workspace.profile("set", db)["dataset"] == "set@3"
    query_workspace.ingest("other", {"stored": GLOBIN, "new": LYSOZYME})
    assert query_workspace.profile("other", shutil.copy(db, tmp_path / "copy.fa"))["computed"] == 1
    assert query_workspace.profile("other", db, evalue=1e-5)["computed"] == 2
    write_fasta(tmp_path / "copy.fa", {"only": GLOBIN})
    assert query_workspace.profile("other", tmp_path / "copy.fa", evalue=1e-5)["computed"] == 2


def test_origins_stored_as_text_only_are_understood(query_workspace, db):
    """Version 0.1 stored no structured origins."""
    store = query_workspace.store
    query_workspace.profile("set", db, make="pssm,go")
    dataset = store.datasets.open("set")
    expected = [read_row_origins(store, dataset, kind).tolist() for kind in ("pssm", "go")]
    texts = list(store.commit_log.read_catalog()[ORIGINS_SECTION])
    store.commit_log.commit([Change(ORIGINS_SECTION, text, None) for text in texts])
    assert [read_row_origins(store, dataset, kind).tolist() for kind in ("pssm", "go")] == expected
    assert query_workspace.profile("set", db, replace=True)["computed"] == 0


@pytest.mark.parametrize("origin", ["PSI-BLAST files", SearchProvenance("mmseqs", 2, 1e-5, "sp.fa", "0" * 16)])
def test_origins_round_trip_through_json(origin):
    assert load_origin(json.loads(json.dumps(dump_origin(origin)))) == origin
    assert load_origin(str(origin)) == origin


def test_one_failed_query_does_not_lose_the_others(query_workspace, db, tmp_path, monkeypatch):
    query_workspace.ingest("set", make_random_proteins(12, lengths=(5, 10)))
    script = install_failing_wrapper("psiblast", tmp_path, monkeypatch, f"grep -q {GLOBIN} query")
    with pytest.raises(ProgramError, match=r"failed for globin \(psiblast exited with status 3: test failure"):
        query_workspace.profile("set", db, program="psiblast")
    assert query_workspace.describe_dataset("set")["inputs"]["pssm"] == 16
    script.unlink()
    assert query_workspace.profile("set", db, program="psiblast")["computed"] == 1


def test_a_failed_batch_is_bisected(workspace, db, tmp_path, monkeypatch):
    workspace.ingest("set", {"kinase": KINASE, "globin": GLOBIN})
    install_failing_wrapper("mmseqs", tmp_path, monkeypatch, f"grep -q {GLOBIN} fasta")
    with pytest.raises(ProgramError, match="failed for globin "):
        workspace.profile("set", db, program="mmseqs", iterations=1)
    assert workspace.describe_dataset("set")["inputs"]["pssm"] == 1


def test_a_broken_or_missing_program_stops_the_job(query_workspace, db, tmp_path, monkeypatch):
    script = install_failing_wrapper("psiblast", tmp_path, monkeypatch, "true")
    with pytest.raises(ProgramError, match=r"^psiblast exited with status 3: test failure"):
        query_workspace.profile("set", db, program="psiblast")
    script.unlink()
    monkeypatch.setenv("PATH", str(tmp_path))
    for program, package in [("psiblast", "ncbi-blast"), ("auto", "mmseqs2")]:
        with pytest.raises(ProgramError, match=f"apt install {package}"):
            query_workspace.profile("set", db, program=program)


def test_terms_are_transferred_only_to_unannotated_proteins(query_workspace, db, tmp_path):
    (tmp_path / "terms.txt").write_text("kinase GO:0000001\nduplicate\n")
    query_workspace.ingest("set", go=tmp_path / "terms.txt")
    query_workspace.profile("set", db, make="go")
    assert read_input(query_workspace, "go").go[0::4] == [["GO:0000001"], KINASE_TERMS]
    query_workspace.profile("set", db, make="go", replace=True)
    assert read_input(query_workspace, "go").go[0] == KINASE_TERMS


def test_annotations_are_read_from_beside_a_compressed_database(query_workspace, db, tmp_path):
    records = make_database_records()
    text = "".join(f">{header.split()[0]}\r\n{sequence.lower()}*\r\n" for header, sequence in records.items())
    compressed = tmp_path / "plain.fa.gz"
    compressed.write_bytes(gzip.compress(text.encode("utf-8-sig")))
    with pytest.raises(InputError, match="no homolog of any protein of set has GO terms"):
        query_workspace.profile("set", compressed, make="go")
    assert "go" not in query_workspace.describe_dataset("set")["inputs"]
    (tmp_path / "plain.fa.gz.gaf").write_text("!gaf-version: 2.2\nUniProtKB\tG1\tGLB\tenables\tGO:0005344\tx\n")
    query_workspace.profile("set", compressed, make="go")
    assert read_input(query_workspace, "go").go[:2] == [[], ["GO:0005344=1"]]


def test_backfill_commits_no_dataset_version(query_workspace, db):
    store = query_workspace.store
    runner = query_workspace.runner
    original = store.datasets.open("set")
    assert backfill_inputs(store, runner, original, ["sequence", "pssm"]) is original
    backfilled = backfill_inputs(store, runner, original, ["pssm", "go"], db)
    assert store.read_proteins(backfilled, "go").go[0] == KINASE_TERMS
    assert backfilled.reference == store.datasets.open("set").reference == "set@1"
    commit_number = store.commit_log.read_catalog().commit_number
    reused = backfill_inputs(store, runner, original.take([1, 0]), ["go"])
    assert store.read_proteins(reused, "go").go == [[], KINASE_TERMS]
    assert store.commit_log.read_catalog().commit_number == commit_number


def test_backfill_repeats_the_search_of_the_dataset_or_model(query_workspace, db):
    store = query_workspace.store
    runner = query_workspace.runner
    query_workspace.profile("set", db, iterations=2)
    query_workspace.ingest("set", {"lysozyme": LYSOZYME})
    extended = backfill_inputs(store, runner, store.datasets.open("set"), ["pssm"])
    assert len(store.read_proteins(extended, "pssm")) == 6
    (origin,) = list_input_origins(store, extended, "pssm")
    assert origin.iterations == 2
    query_workspace.ingest("new", {"globin": GLOBIN})
    model_origins = [replace(origin, iterations=1)]
    new = backfill_inputs(store, runner, store.datasets.open("new"), ["pssm"], like=model_origins)
    assert list_input_origins(store, new, "pssm") == model_origins


def test_an_input_plan_reproduces_the_training_inputs(query_workspace, db, tmp_path, monkeypatch):
    runner = query_workspace.runner
    query_workspace.profile("set", db, iterations=2, make="pssm,go")
    (origin,) = list_input_origins(query_workspace.store, query_workspace.store.datasets.open("set"), "pssm")
    proteins = Proteins.from_sequences(QUERIES.values())
    expected_scores = read_input(query_workspace, "pssm").scores
    plan = pickle.loads(pickle.dumps(plan_inputs({"pssm": origin, "go": origin}, None, None, runner)))
    completed = plan.add_inputs(proteins)
    assert np.array_equal(completed.scores, expected_scores)
    assert completed.go == read_input(query_workspace, "go").go
    monkeypatch.setenv("FOLDLINE_CACHE", str(tmp_path / "another machine"))
    with pytest.raises(InputError, match=r"a search of 'my db\.fasta' .* `db`, or give files with `pssm`"):
        plan_inputs({"pssm": origin}, None, None, runner)
    completed = plan_inputs({"pssm": origin}, db, None, runner).add_inputs(proteins, runner)
    assert np.array_equal(completed.scores, expected_scores)


@pytest.mark.parametrize(
    "stored_origin",
    [
        "PSI-BLAST files",
        "touch iterations=3 evalue=0.001 db=a@{fingerprint}",
        "psiblast iterations=99 evalue=0.001 db=a@{fingerprint}",
        "psiblast iterations=3 evalue=0.001 db={path}@0000000000000000",
        {"program": "touch", "iterations": 3, "evalue": 1, "database": "a", "fingerprint": "0"},
        {"program": "psiblast", "iterations": None},
    ],
)
def test_an_origin_cannot_name_an_arbitrary_program_or_path(workspace, db, stored_origin):
    if isinstance(stored_origin, str):
        stored_origin = stored_origin.format(path=db, fingerprint=Database.from_path(db).fingerprint)
    with pytest.raises(InputError, match="the model needs profiles"):
        plan_inputs({"pssm": load_origin(stored_origin)}, None, None, workspace.runner)


def test_secondary_structure_comes_from_the_builtin_model(workspace):
    workspace.ingest("set", {"a": KINASE[:30], "b": GLOBIN[:20], "c": KINASE[:30]})
    dataset = backfill_inputs(workspace.store, workspace.runner, workspace.store.datasets.open("set"), ["ss"])
    proteins = workspace.store.read_proteins(dataset)
    expected = predict_secondary_structure(proteins)
    np.testing.assert_allclose(workspace.store.read_proteins(dataset, "ss").ss, expected, atol=1e-5)
    (origin,) = list_input_origins(workspace.store, dataset, "ss")
    plan = plan_inputs({"ss": origin}, None, None, workspace.runner)
    np.testing.assert_allclose(plan.add_inputs(proteins).ss, expected, atol=1e-5)
    assert workspace.profile("set", make="ss")["computed"] == 0
    np.testing.assert_allclose(read_input(workspace, "ss").ss, expected, atol=1e-5)


def test_process_workers_match_threads(query_workspace, db, process_client, tmp_path):
    query_workspace.profile("set", db)
    cluster_workspace = Workspace(tmp_path / "second", process_client, progress=False)
    cluster_workspace.ingest("set", QUERIES)
    cluster_workspace.profile("set", db)
    assert np.array_equal(read_input(cluster_workspace, "pssm").scores, read_input(query_workspace, "pssm").scores)


def test_the_faster_program_depends_on_the_query_size(db):
    swissprot = Database(db, "fasta", 200_000_000, "0" * 16)
    assert select_faster_program(swissprot, 500) == "psiblast"
    assert select_faster_program(swissprot, 50_000) == "mmseqs"
    assert select_faster_program(Database(db, "psiblast", 10**11, "0" * 16), 10**6) == "psiblast"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"db": None}, "name a database with `db`"),
        ({"db": "absent"}, "there is no such database"),
        ({"db": "nr.pin"}, "leave out .pin"),
        ({"db": __file__}, "test_profiles.py"),
        ({"program": "blast"}, "auto, psiblast, mmseqs"),
        ({"make": "psm"}, "did you mean 'pssm'"),
        ({"evalue": 0}, "must be above 0"),
        ({"iterations": 0}, "at least 1"),
    ],
)
def test_invalid_options_are_rejected(query_workspace, db, options, message):
    with pytest.raises(FoldlineError, match=message):
        query_workspace.profile("set", **{"db": db, **options})


def test_profile_command(query_workspace, db, cli):
    summary = json.loads(cli("profile", "set", "--db", db, "--make", "pssm,go", "--json").stdout)
    assert sorted(summary["origins"]["pssm"].values()) == [2, 3]
    assert "is an old version" in cli("profile", "set@1", "--db", db, status=2).stderr
