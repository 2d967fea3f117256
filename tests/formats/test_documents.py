import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import fsspec
import pyarrow as pa
import pytest

from foldline.formats.io import archives
from foldline.formats.io.documents import iter_documents, read_text
from foldline.schemas.errors import InputError
from tests.support.samples import build_tar, write_files

TEXT = ">α one\nMKV\n"


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


PACKINGS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "pzstd": lambda data: b"P*M\x18\4\0\0\0size" + pa.compress(data, "zstd", asbytes=True),
    "tar": lambda data: build_tar({"./set/a.fa": data, "set/._a.fa": b"\0"}),
    "tar.xz": lambda data: build_tar({"a.fa": data}, "w:xz"),
    "zip": lambda data: build_zip({"a.fa": data, "__MACOSX/a.fa": b"\0", ".DS_Store": b"\0"}),
    "gzip in zip in tar": lambda data: build_tar({"in.zip": build_zip({"a.fa.gz": gzip.compress(data)})}),
}


def read_texts(path):
    return {
        document.source: "".join(block.text for block in document.iter_blocks(">")) for document in iter_documents(path)
    }


@pytest.mark.parametrize("packing", PACKINGS)
def test_packing_is_detected_by_content(tmp_path, packing):
    assert read_text(write_files(tmp_path, {"file": PACKINGS[packing](TEXT.encode())})) == TEXT


@pytest.mark.parametrize("packing", ["gzip", "bzip2", "xz", "zstd", "tar.xz", "zip"])
def test_a_truncated_download_is_rejected(tmp_path, packing):
    with pytest.raises(InputError, match=r"part.*cannot be read"):
        read_texts(write_files(tmp_path, {"part": PACKINGS[packing](TEXT.encode() * 50)[:-9]}))


@pytest.mark.parametrize("size", [700, 1024, 1100])
def test_a_truncated_tar_is_rejected_wherever_it_ends(tmp_path, size):
    with pytest.raises(InputError, match=r"truncated|unexpected end"):
        read_texts(write_files(tmp_path, {"a.tar": build_tar({"a": TEXT * 20, "b": TEXT})[:size]}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_byte_order_marks_and_line_ends(tmp_path, encoding, end):
    assert read_text(write_files(tmp_path, {"a": TEXT.replace("\n", end).encode(encoding)})) == TEXT


def test_bytes_that_are_not_utf8_stay_distinct(tmp_path):
    assert read_text(write_files(tmp_path, {"a": b"caf\xe9 caf\xe8"})) == r"caf\xe9 caf\xe8"


def test_zero_bytes_are_valid_only_between_database_entries(tmp_path):
    assert read_text(write_files(tmp_path, {"a": b">a\nMK\n\0>b\nWY\n\0"})) == ">a\nMK\n>b\nWY\n"
    with pytest.raises(InputError, match="not UTF-8"):
        read_text(write_files(tmp_path, {"a": TEXT.encode("utf-16-le")[4:]}))


def test_directories_patterns_and_urls(tmp_path):
    write_files(tmp_path, {".in/b.fa": "2", ".in/a/c[1].fa": "1", ".in/.hidden": "x"})
    assert list(read_texts(tmp_path / ".in").values()) == ["1", "2"]
    assert list(read_texts(tmp_path / ".in/*.fa").values()) == ["2"]
    assert read_text(tmp_path / ".in/a/c[1].fa") == "1"
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe({f"{url}/a.zip": build_zip({"x.fa": TEXT}), f"{url}/b.fa": b"3"})
    assert read_texts(url) == {f"{url}/a.zip/x.fa": TEXT, f"{url}/b.fa": "3"}


@pytest.mark.parametrize(
    ("path", "cause"), [("absent.fa", "no such file"), ("", "directory is empty"), ("none*", "no such file")]
)
def test_missing_files(tmp_path, path, cause):
    with pytest.raises(InputError, match=cause):
        read_texts(tmp_path / path)


def test_blocks_hold_complete_records_and_their_line_numbers(tmp_path):
    text = "".join(f">p{index}\n{'M' * 60}\n{'K' * 60}\n" for index in range(50_000))
    documents = iter_documents(write_files(tmp_path, {"a": text.replace("\n", "\r\n")}))
    blocks = list(next(documents).iter_blocks(">"))
    documents.close()
    assert len(blocks) > 2
    assert "".join(block.text for block in blocks) == text
    assert all(block.text.startswith(f">p{(block.line - 1) // 3}\n") for block in blocks)


def test_nothing_is_unpacked_and_links_are_not_followed(tmp_path, monkeypatch):
    archive = write_files(tmp_path, {"in/a.tar": build_tar({"../out.fa": TEXT}), "private": "other"})
    with tarfile.open(archive, "a") as opened:
        link = tarfile.TarInfo("link.fa")
        link.type = tarfile.SYMTYPE
        link.linkname = str(tmp_path / "private")
        opened.addfile(link)
    monkeypatch.chdir(archive.parent)
    before = set(tmp_path.rglob("*"))
    assert list(read_texts(archive).values()) == [TEXT]
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "pack",
    [
        lambda data: gzip.compress(data) * 100,
        lambda data: gzip.compress(gzip.compress(data) * 100),
        lambda data: build_zip({"a": data * 20}),
    ],
)
def test_limit_on_expansion(tmp_path, pack):
    with pytest.raises(InputError, match="expands to more than 200 times"):
        read_texts(write_files(tmp_path, {"a.gz": pack(b">a\n" + b"A" * 2**21 + b"\n")}))


@pytest.mark.parametrize("pack", [build_tar, build_zip])
def test_limit_on_members(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 3)
    assert len(read_texts(write_files(tmp_path, {"a": pack(dict.fromkeys("abc", TEXT))}))) == 3
    with pytest.raises(InputError, match="more than 3 files"):
        read_texts(write_files(tmp_path, {"a": pack(dict.fromkeys("abcd", TEXT))}))


def test_limit_on_nesting(tmp_path):
    data = TEXT.encode()
    for _ in range(5):
        data = gzip.compress(data)
    with pytest.raises(InputError, match="4 layers"):
        read_texts(write_files(tmp_path, {"a": data}))
