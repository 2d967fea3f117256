import pytest

from foldline.storage.commit_log import Change
from foldline.storage.periodic_commits import PeriodicCommitter

CHANGES = [Change("section", key, None) for key in "ab"]


@pytest.mark.parametrize(("interval_seconds", "expected_sizes"), [(-1, [1, 1, 0]), (3600, [2])])
def test_every_change_is_committed_once_despite_an_interruption(interval_seconds, expected_sizes):
    commits = []

    def run_job():
        with PeriodicCommitter(commits.append, interval_seconds) as committer:
            for change in CHANGES:
                committer.add_changes([change])
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_job()
    assert list(map(len, commits)) == expected_sizes
    assert [change for commit in commits for change in commit] == CHANGES
