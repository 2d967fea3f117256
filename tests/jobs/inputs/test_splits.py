import pickle

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foldline.formats.fasta import parse_fasta
from foldline.formats.io.documents import Block
from foldline.jobs.inputs import splits
from foldline.jobs.inputs.reader import InputReader
from foldline.jobs.runner import Runner
from foldline.schemas.errors import InputError
from tests.support.samples import write_files


def format_fasta(line_counts):
    records = (f">p{index} α > β\n" + "MKVLAAGIWD\n" * count for index, count in enumerate(line_counts))
    return "title\n" + "".join(records)


def plan_splits(path):
    return list(splits.iter_splits(InputReader(Runner()), [path]))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(st.lists(st.integers(0, 5), min_size=2, max_size=6), st.integers(8, 30), st.sampled_from(["\n", "\r\n"]))
def test_byte_ranges_give_each_record_once_with_its_line(tmp_path, monkeypatch, line_counts, split_bytes, line_end):
    monkeypatch.setattr(splits, "SPLIT_BYTES", split_bytes)
    text = format_fasta(line_counts)
    planned_splits = plan_splits(write_files(tmp_path, {"a.fa": text.replace("\n", line_end)}))
    assert len(planned_splits) > 1
    rows = []
    error_lines = []
    line_offset = 0
    for split in planned_splits:
        records = pickle.loads(pickle.dumps(split)).read()
        rows += zip(records.ids, records.sequences, [line + line_offset for line in records.lines], strict=True)
        error_lines += [error.line + line_offset for error in records.errors]
        line_offset += records.line_count
    expected = parse_fasta(Block("", text))
    assert rows == list(zip(expected.ids, expected.sequences, expected.lines, strict=True))
    assert error_lines == [error.line for error in expected.errors]


def test_a_byte_range_rejects_another_file_at_its_path(tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "SPLIT_BYTES", 30)
    path = write_files(tmp_path, {"a.fa": format_fasta([2, 2])})
    split = plan_splits(path)[1]
    path.write_bytes(path.read_bytes().replace(b"MKV", b"WWW"))
    with pytest.raises(InputError, match="changed while it was being read"):
        split.read()


def test_an_ingest_by_byte_ranges_names_the_line_in_the_file(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "SPLIT_BYTES", 100)
    with pytest.raises(InputError, match="line 62, record 'p20'"):
        workspace.ingest("d", write_files(tmp_path, {"a.fa": format_fasta([2] * 20 + [0, 1])}))
