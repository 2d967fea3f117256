import csv
import io
import signal
import subprocess
import sys

import fsspec
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.formats.io.output import check_writable, open_output
from foldline.formats.table_output import format_rows, write_frame, write_tables
from foldline.schemas.errors import InputError

TERMINATED_WRITER = """
import os, signal, sys
from foldline.formats.io.output import open_output

with open_output(sys.argv[1]) as first, open_output(sys.argv[2]) as second:
    first.write(b"partial")
    os.kill(os.getpid(), signal.SIGTERM)
"""


@given(st.lists(st.text(st.sampled_from("ab\"',;\t\r\n =α"), max_size=6), min_size=1, max_size=5))
def test_tsv_round_trips_any_text(texts):
    content = format_rows(pa.table({"a": texts, "b": texts}), "tsv").decode()
    assert list(csv.reader(io.StringIO(content, newline=""), delimiter="\t")) == [[text, text] for text in texts]


def test_csv_contains_no_formula(tmp_path):
    write_frame(pd.DataFrame({"=id": ["=1+1", "@SUM(A1)", "-2+3", " +x", "-1", "+"]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == ["'=id", "'=1+1", "'@SUM(A1)", "'-2+3", "' +x", "-1", "+"]


@pytest.mark.parametrize("protocol", ["", "file://", "memory://", "s3"])
@pytest.mark.parametrize("name", ["out.tsv", "out.parquet", "out.tsv.gz"])
def test_an_interrupted_write_keeps_the_previous_file(request, tmp_path, protocol, name):
    directory = request.getfixturevalue("s3").create_store_url() if protocol == "s3" else f"{protocol}{tmp_path}"
    filesystem, path = fsspec.url_to_fs(directory, use_listings_cache=False)

    def generate_tables():
        yield pa.table({"a": [1]})
        raise KeyboardInterrupt

    with open_output(f"{directory}/{name}") as stream:
        stream.write(b"previous")
    with pytest.raises(KeyboardInterrupt):
        write_tables(generate_tables(), f"{directory}/{name}")
    assert len(filesystem.find(path)) == 1
    with filesystem.open(f"{path}/{name}", compression="infer") as stream:
        assert stream.read() == b"previous"


def test_a_mistyped_bucket_is_refused_and_not_created(s3):
    with pytest.raises(InputError, match="the bucket 'mistyped' does not exist"):
        check_writable("s3://mistyped/out.tsv")
    with pytest.raises(InputError, match="does not exist"):
        write_frame(pd.DataFrame({"a": [1]}), "s3://mistyped/out.tsv")
    assert "mistyped" not in fsspec.filesystem("s3").ls("", refresh=True)


def test_sigterm_leaves_no_partial_file(tmp_path):
    process = subprocess.run([sys.executable, "-c", TERMINATED_WRITER, tmp_path / "a.tsv", tmp_path / "b.tsv"])
    assert process.returncode == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == []


def test_missing_directories_are_created_by_the_write_and_not_by_the_check(tmp_path):
    target = tmp_path / "new/nested/out.tsv"
    check_writable(target)
    assert list(tmp_path.iterdir()) == []
    write_frame(pd.DataFrame({"a": [1]}), target)
    assert target.read_text() == "a\n1\n"
    with pytest.raises(InputError, match="is a file, not a directory"):
        check_writable(target / "below.tsv")
