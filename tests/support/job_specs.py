"""Job specs for tests."""

import os

INGEST = '[[steps]]\nrun = "ingest"\ndataset = "set"\nfasta = "set.fasta"\nlabels = "set.tsv"\n'
EXTRACT = '[[steps]]\nrun = "extract"\ndataset = "set"\nfeatures = "aac"\n'
EVALUATE = '[[steps]]\nrun = "evaluate"\ndataset = "set"\ntarget = "class"\nfeatures = "aac"\ncv = 3\n'
TRAIN = '[[steps]]\nrun = "train"\ndataset = "set"\ntarget = "class"\nfeatures = "aac"\nname = "m"\nfolds = 2\n'
PREDICT = '[[steps]]\nrun = "predict"\nfasta = "set.fasta"\nmodel = "m"\noutput = "out.tsv"\n'
BLOCKING_STEP = '[[steps]]\nrun = "ingest"\ndataset = "late"\nfasta = "pipe.fasta"\n'
"""Reads a named pipe, and so blocks until the test writes to it."""


def write_spec(directory, *sections):
    if BLOCKING_STEP in sections:
        os.mkfifo(directory / "pipe.fasta")
    (directory / "job.toml").write_text("\n".join(sections))
    return directory / "job.toml"


def is_step_running(workspace, job_id, step_number):
    record = workspace.job(job_id)
    assert record["state"] in ("queued", "running"), workspace.job_log(job_id)
    return record["steps"][step_number - 1]["state"] == "running"
