import json
import shutil

import pytest

from foldline.platform import Workspace
from foldline.storage.commit_log import STORE_FORMAT
from tests.storage.released_stores import ARCHIVE_DIRECTORY, PROTEINS, read_contents
from tests.support.proteins import assert_dataset_equals


@pytest.mark.parametrize("store_format", range(1, STORE_FORMAT + 1))
def test_a_released_store_opens_completely_and_can_be_written(store_format, tmp_path):
    shutil.unpack_archive(ARCHIVE_DIRECTORY / f"format-{store_format}.zip", tmp_path)
    expected = json.loads((ARCHIVE_DIRECTORY / f"format-{store_format}.json").read_text())
    assert read_contents(tmp_path, store_format) == expected
    workspace = Workspace(tmp_path, progress=False)
    assert workspace.verify_store()["damaged"] == []
    assert workspace.store_info()["format"] == store_format

    assert workspace.compact_store(purge=True)["purged_sequences"] == 0
    assert read_contents(tmp_path, store_format) == expected
    assert not workspace.ingest("set", PROTEINS)["changed"]
    assert workspace.ingest("set", {"new": "MKV"})["version"] == 3
    assert workspace.store_info()["format"] == STORE_FORMAT
    workspace.remove_dataset("set@2")
    workspace.compact_store(purge=True)
    assert_dataset_equals(workspace, "set", PROTEINS | {"later": "MKVW", "new": "MKV"})
    assert workspace.verify_store()["damaged"] == []
