"""Store a run, and write the files that its options ask for."""

from foldline.formats.io.output import infer_output_format
from foldline.formats.table_output import write_frame
from foldline.platform.reports import check_report_path, write_run_report
from foldline.schemas.options.learning import EvaluateOptions, RankOptions
from foldline.storage.runs import Run, RunRepository
from foldline.storage.store import Store


def check_run_outputs(options: EvaluateOptions | RankOptions) -> None:
    """Raise InputError, before any work is done, if ``options.output`` or ``options.report`` could not be written."""
    if options.output is not None:
        infer_output_format(options.output)
    if options.report is not None:
        check_report_path(options.report)


def save_run(store: Store, run: Run, options: EvaluateOptions | RankOptions, table_name: str) -> Run:
    """Store a run, and write its report and one of its tables.

    Parameters
    ----------
    store : Store
    run : Run
    options : EvaluateOptions or RankOptions
        The paths ``output`` and ``report``, each of which may be None.
    table_name : str
        The table to write to ``output``.

    Returns
    -------
    Run
        The run, with its id.
    """
    run = RunRepository(store).save_run(run)
    if options.output is not None:
        write_frame(run.tables[table_name], options.output)
    if options.report is not None:
        write_run_report(run, options.report)
    return run
