import os
import shutil
import sys

import fsspec
import pytest
import s3fs
from fsspec.implementations.memory import MemoryFileSystem

from foldline.platform import Workspace
from foldline.schemas.errors import StoreError
from tests.support.proteins import assert_dataset_equals, make_random_proteins

PROTEINS = make_random_proteins(3)


class NonAtomicFileSystem(MemoryFileSystem):
    """Like SFTP or FTP, it has only fsspec's generic create, which tests for the file and then writes it."""

    protocol = "nonatomic"
    pipe_file = fsspec.AbstractFileSystem.pipe_file


def test_a_server_that_ignores_conditional_puts_is_refused(s3, monkeypatch):
    assert Workspace(s3.create_store_url(), progress=False).ingest("set", PROTEINS)["changed"]
    call_s3 = s3fs.S3FileSystem._call_s3

    async def call_without_condition(filesystem, *arguments, **keywords):
        keywords.pop("IfNoneMatch", None)
        return await call_s3(filesystem, *arguments, **keywords)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", call_without_condition)
    workspace = Workspace(s3.create_store_url(), progress=False)
    with pytest.raises(StoreError, match="does not support exclusive create"):
        workspace.ingest("set", PROTEINS)
    assert workspace.store.object_store.list_files() == {}


def test_a_protocol_without_atomic_create_is_refused():
    fsspec.register_implementation("nonatomic", NonAtomicFileSystem, clobber=True)
    with pytest.raises(StoreError, match="does not support exclusive create"):
        Workspace("nonatomic://store", progress=False).ingest("set", PROTEINS)


def test_a_disk_whose_links_overwrite_is_refused(workspace, monkeypatch):
    monkeypatch.setattr(os, "link", shutil.copyfile)
    with pytest.raises(StoreError, match="does not support exclusive create"):
        workspace.ingest("set", PROTEINS)


def test_a_store_in_memory(tmp_path):
    workspace = Workspace(f"memory://{tmp_path.name}", progress=False)
    workspace.ingest("set", PROTEINS)
    assert_dataset_equals(workspace, "set", PROTEINS)


def test_a_mistyped_bucket_is_not_created(s3):
    workspace = Workspace("s3://stoers/proteins", progress=False)
    with pytest.raises(StoreError, match="the bucket 'stoers' of s3://stoers/proteins does not exist"):
        workspace.ingest("set", PROTEINS)
    assert "stoers" not in workspace.store.object_store.filesystem.ls("")


def test_a_local_store_needs_nothing_that_only_unix_has(workspace, monkeypatch):
    workspace.ingest("imports", PROTEINS)
    workspace.extract("imports", "aac")
    for name in ("getuid", "geteuid", "getgid", "fork", "chown", "fchmod", "fdatasync", "O_DIRECTORY"):
        monkeypatch.delattr(os, name, raising=False)
    for name in ("pwd", "grp", "fcntl", "resource"):
        monkeypatch.setitem(sys.modules, name, None)
    for name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    proteins = make_random_proteins(3, seed=1)
    workspace.ingest("set", proteins)
    workspace.remove_dataset("imports")
    assert workspace.compact_store(purge=True)["purged_sequences"] == 3
    assert_dataset_equals(workspace, "set", proteins)
    assert workspace.datasets()["user"].tolist() == ["unknown"]
