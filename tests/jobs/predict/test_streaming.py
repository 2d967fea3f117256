"""Ordering, deduplication, checkpoints and laziness of streamed predictions."""

import select
import subprocess
import sys
from dataclasses import dataclass, field

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.jobs.inputs.records import Records
from foldline.jobs.predict import blocks
from foldline.jobs.predict.streaming import predict_blocks, predict_records
from foldline.jobs.runner import Runner
from foldline.schemas.errors import InputError
from foldline.schemas.predictors import Predictor
from foldline.schemas.proteins import Proteins
from tests.support.proteins import make_random_proteins, write_fasta


@dataclass(frozen=True)
class ReversingPredictor(Predictor):
    """Outputs each sequence reversed, and records what it computed."""

    computed: list = field(default_factory=list)
    reference = "reverse@1"
    fingerprint = "0123"
    description = "reverses sequences"
    output_schema = pa.schema([("reversed", pa.string())])
    batch_residues = 64
    uses_encoder = True

    def predict_batch(self, proteins):
        self.computed.extend(proteins.sequences())
        return pa.table({"reversed": [sequence[::-1] for sequence in proteins.sequences()]})

    def to_bytes(self):
        return b""


def make_records(sequences):
    return Records(
        [f"p{index}" for index in range(len(sequences))], [""] * len(sequences), Proteins.from_sequences(sequences)
    )


@given(st.lists(st.text("MK", min_size=1, max_size=4), max_size=40), st.integers(1, 3))
def test_rows_keep_their_order_and_identical_sequences_are_computed_once(sequences, thread_count):
    predictor = ReversingPredictor()
    records = make_records(sequences)
    table = predict_records(Runner(thread_count), predictor, records).to_table()
    assert table["id"].to_pylist() == records.ids
    assert table["reversed"].to_pylist() == [sequence[::-1] for sequence in sequences]
    assert sorted(predictor.computed) == sorted(set(sequences))


def test_an_interrupted_run_resumes_with_other_cores_and_then_removes_its_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDLINE_CACHE", str(tmp_path))
    sequences = list(make_random_proteins(30, lengths=(40, 60)).values())
    records = make_records(sequences)
    interrupted_run = predict_blocks(Runner(1), ReversingPredictor(), [records])
    finished_count = sum(len(next(interrupted_run)) for _ in range(10))
    interrupted_run.close()
    damaged_path = min((tmp_path / "checkpoints").iterdir())
    damaged_path.write_bytes(damaged_path.read_bytes()[:50])

    predictor = ReversingPredictor()
    table = predict_records(Runner(3), predictor, records).to_table()
    assert table["reversed"].to_pylist() == [sequence[::-1] for sequence in sequences]
    assert len(predictor.computed) == len(sequences) - finished_count + 1
    assert list((tmp_path / "checkpoints").iterdir()) == []


@pytest.mark.parametrize("is_pipe", [False, True])
def test_the_input_is_read_one_block_at_a_time(monkeypatch, is_pipe):
    monkeypatch.setattr(blocks, "MAX_BLOCK_RECORDS", 10)
    batches = iter([make_records(["MKV"] * 5)] * 100)
    assert len(next(blocks.group_into_blocks(batches, is_pipe))) <= 10
    assert len(list(batches)) >= 90


def test_a_late_invalid_record_keeps_the_previous_output(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_RECORDS", 1)
    valid_file = write_fasta(tmp_path / "valid.fasta", {"a": "MKVLW"})
    invalid_file = write_fasta(tmp_path / "invalid.fasta", {"b": "MK8W"})
    output = tmp_path / "out/predictions.tsv"
    output.parent.mkdir()
    output.write_text("previous")
    batches = workspace.iter_predictions(valid_file, invalid_file, model="fast", output=output)
    assert next(batches).ids == ["a"]
    with pytest.raises(InputError, match="is not a residue"):
        next(batches)
    assert [path.read_text() for path in output.parent.iterdir()] == ["previous"]


def test_rows_reach_a_pipe_before_the_input_ends(tmp_path):
    command = [sys.executable, "-m", "foldline.platform", "predict", "-", "--model", "fast"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=tmp_path, bufsize=0) as process:
        process.stdin.write(b">first\nMKVLAAGIVG\n>second\n")
        assert select.select([process.stdout], [], [], 120)[0]
        assert process.stdout.readline().startswith(b"id\tlength\t")
        assert process.stdout.readline().startswith(b"first\t10\t")
        remaining_output, _ = process.communicate(b"MKW\n")
    assert remaining_output.startswith(b"second\t3\t")
    assert process.returncode == 0
