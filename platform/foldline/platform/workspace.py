"""``Workspace``, the Python API. Each method validates its options and calls one job.

Jobs are imported inside the methods, so that a command loads only the libraries that it needs.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from foldline.platform.operation import declare_operation
from foldline.schemas.options.base import PathLike
from foldline.schemas.options.builtin import TrainBuiltinOptions
from foldline.schemas.options.experiments import ExperimentOptions
from foldline.schemas.options.homology import ClusterOptions, SearchOptions, SplitOptions
from foldline.schemas.options.inputs import IngestOptions
from foldline.schemas.options.learning import EvaluateOptions, RankOptions, TrainOptions
from foldline.schemas.options.predict import PredictOptions
from foldline.schemas.options.profile import ProfileOptions
from foldline.schemas.options.runtime import RuntimeOptions
from foldline.schemas.options.schedule import ScheduleOptions
from foldline.schemas.options.server import ServeOptions
from foldline.schemas.options.store import CompactOptions, ExportOptions, ExtractOptions, QueryOptions, VerifyOptions

if TYPE_CHECKING:
    from datetime import datetime

    import pandas as pd

    from foldline.features.registry import FeatureSpecs
    from foldline.jobs.ingest.summary import IngestSummary
    from foldline.jobs.learning.models import Model
    from foldline.jobs.predict.results import Predictions
    from foldline.jobs.profiles.inputs import ProfileSummary
    from foldline.jobs.runner import Runner
    from foldline.jobs.split import SplitSummary
    from foldline.learn.selection import RankingOverlap
    from foldline.learn.statistics import PairedComparison
    from foldline.platform.scheduling.scheduler import DecisionRecord
    from foldline.schemas.store_results import (
        CompactionResult,
        DatasetDescription,
        ExtractionSummary,
        StoreDescription,
        VerificationResult,
    )
    from foldline.storage.jobs import JobRecord, JobRepository
    from foldline.storage.runs import Run
    from foldline.storage.store import Store

DEFAULT_STORE = "foldline-store"


class Workspace:
    """A store and a cluster, with a method for each command.

    Use it in a ``with`` block to stop the workers that it started.

    Parameters
    ----------
    store : str or path, optional
        A directory or fsspec URL. Default: ``FOLDLINE_STORE``, or ``./foldline-store``.
    cluster : int, str or distributed.Client, optional
        A number of process workers, a scheduler's address, a profile's name or a client. Default: threads in this
        process.
    threads : int, optional
        The cores to use. Default: ``OMP_NUM_THREADS``, or all that this process may use.
    device : {"auto", "cpu", "cuda"}, default "auto"
        Where the language model runs; ``auto`` takes a GPU where PyTorch sees one.
    progress : bool, default True
        Show progress bars on a terminal.
    """

    def __init__(
        self,
        store: PathLike | None = None,
        cluster: Any = None,
        *,
        threads: int | None = None,
        device: str = "auto",
        progress: bool = True,
    ) -> None:
        url = os.fspath(store or os.environ.get("FOLDLINE_STORE") or DEFAULT_STORE)
        self.store_url = url if "://" in url else os.path.abspath(os.path.expanduser(url))
        self.cluster_spec = cluster
        self.runtime = RuntimeOptions(threads=threads, device=device)
        self.progress = progress
        self._resources = ExitStack()

    @cached_property
    def store(self) -> Store:
        """The store, opened on first use."""
        from foldline.storage.store import Store

        return Store(self.store_url)

    @cached_property
    def runner(self) -> Runner:
        """The threads or cluster on which tasks run, started on first use."""
        from foldline.jobs.runner import ignore_progress
        from foldline.platform.clusters import open_runner
        from foldline.platform.progress import show_progress

        progress = show_progress if self.progress else ignore_progress
        runner = open_runner(self.cluster_spec, progress, threads=self.runtime.threads, device=self.runtime.device)
        return self._resources.enter_context(runner)

    def close(self) -> None:
        """Stop the workers that this workspace started."""
        vars(self).pop("runner", None)
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    # Prediction

    @declare_operation(PredictOptions)
    def predict(self, options: PredictOptions) -> pd.DataFrame:
        """Predict each protein's structure, or a trained model's target.

        A dataset's predictions are stored and reused. For inputs whose table does not fit in memory, see
        :meth:`iter_predictions`.

        Returns
        -------
        pandas.DataFrame
            One row per protein, in input order.
        """
        from foldline.jobs.predict.results import concatenate_frames

        return concatenate_frames(self.iter_predictions(options))

    @declare_operation(PredictOptions)
    def iter_predictions(self, options: PredictOptions) -> Iterator[Predictions]:
        """Do the same as :meth:`predict` in bounded memory, a batch at a time.

        Output files are published when the iterator is exhausted.

        Yields
        ------
        Predictions
            Consecutive rows. ``to_pandas()`` gives the table, and ``outputs`` has domains as nested Arrow values.
        """
        from foldline.platform.prediction import run_prediction

        return run_prediction(self.store, self.runner, options)

    # Datasets and features

    @declare_operation(IngestOptions)
    def ingest(self, options: IngestOptions) -> IngestSummary:
        """Store proteins and their annotations as the next version of a dataset.

        Each input is a file, directory, archive or URL, a DataFrame, a mapping by id, or a list of these. An option
        of the form ``NAME=VALUE`` also takes a mapping. An existing dataset is added to and updated by id. Without
        ``fasta``, the other inputs are joined to the proteins that the dataset has.

        Returns
        -------
        IngestSummary
            A dict with the new version's reference, and counts of what was added, joined and left out.
        """
        from foldline.jobs.ingest.job import ingest_dataset

        return ingest_dataset(self.store, self.runner, options)

    @declare_operation(ProfileOptions)
    def profile(self, options: ProfileOptions) -> ProfileSummary:
        """Add inputs to a dataset: ``pssm`` and ``go`` by searching ``db``, and ``ss`` from the built-in model.

        Returns
        -------
        ProfileSummary
            A dict with the new version's reference, and the number of proteins of each origin.
        """
        from foldline.jobs.profiles.inputs import profile_dataset

        return profile_dataset(self.store, self.runner, options)

    def datasets(self, *, all_versions: bool = False) -> pd.DataFrame:
        """List the datasets.

        Parameters
        ----------
        all_versions : bool, default False
            List every version, not only the newest.

        Returns
        -------
        pandas.DataFrame
        """
        from foldline.jobs.listings import list_datasets

        return list_datasets(self.store, all_versions)

    def describe_dataset(self, dataset: str) -> DatasetDescription:
        """Describe a dataset: its size, inputs and versions, and the largest classes of each label.

        Parameters
        ----------
        dataset : str
            ``NAME`` or ``NAME@VERSION``.

        Returns
        -------
        dict
        """
        from foldline.storage.maintenance.inspection import describe_dataset

        return describe_dataset(self.store, dataset)

    def dataset(
        self, dataset: str, *, ids: Sequence[str] | None = None, where: str | None = None, sequences: bool = False
    ) -> pd.DataFrame:
        """Read a dataset's ids, descriptions, lengths and labels. Labels are text, as typed.

        Parameters
        ----------
        dataset : str
            ``NAME`` or ``NAME@VERSION``.
        ids : sequence of str, optional
            Read only these proteins, in this order.
        where : str, optional
            An SQL condition on the columns of the dataset's table.
        sequences : bool, default False
            Add the column ``sequence``.

        Returns
        -------
        pandas.DataFrame
        """
        from foldline.jobs.listings import list_proteins

        return list_proteins(self.store, dataset, ids, where, sequences)

    def remove_dataset(self, dataset: str) -> list[str]:
        """Remove a dataset. Its sequences and features stay for reuse until ``compact_store(purge=True)``.

        Parameters
        ----------
        dataset : str
            ``NAME@VERSION``, or ``NAME`` for every version.

        Returns
        -------
        list of str
            The removed versions.
        """
        return self.store.datasets.remove(dataset)

    def features(self) -> pd.DataFrame:
        """List the feature families.

        Returns
        -------
        pandas.DataFrame
            ``size`` is the number of features at the default parameters, and is missing where the data decides it.
        """
        from foldline.jobs.listings import list_families

        return list_families()

    @declare_operation(ExtractOptions)
    def extract(self, options: ExtractOptions) -> ExtractionSummary:
        """Compute and store the features that a dataset still lacks.

        Returns
        -------
        dict
            The number of proteins computed and reused, for each family.
        """
        from foldline.jobs.feature_frames import extract_dataset

        return extract_dataset(self.store, self.runner, options)

    @declare_operation(ExportOptions)
    def export(self, options: ExportOptions) -> None:
        """Write a dataset's features, extracting any that are missing, or its sequences."""
        from foldline.jobs.export import export_dataset

        export_dataset(self.store, self.runner, options)

    def read_features(
        self,
        dataset: str,
        features: FeatureSpecs,
        *,
        ids: Sequence[str] | None = None,
        where: str | None = None,
        labels: Sequence[str] = (),
        form: Literal["pandas", "arrow", "dask"] = "pandas",
    ) -> Any:
        """Read a dataset's features, extracting any that are missing.

        Parameters
        ----------
        dataset : str
            ``NAME`` or ``NAME@VERSION``.
        features : str or list
            Families, with parameters after colons: ``aac,cksaap:gap=3``.
        ids : sequence of str, optional
            Read only these proteins, in this order.
        where : str, optional
            An SQL condition on ``id``, ``length``, the labels and the features.
        labels : sequence of str, optional
            The labels to include.
        form : {"pandas", "arrow", "dask"}, default "pandas"
            A Dask DataFrame is lazy, and has its rows in the store's order. The others have the dataset's order.

        Returns
        -------
        pandas.DataFrame, pyarrow.Table or dask.dataframe.DataFrame
            ``id``, the labels and the features.
        """
        from foldline.jobs.feature_frames import read_feature_frame

        return read_feature_frame(self.store, self.runner, dataset, features, ids, where, labels, form)

    # Search, clustering and splits

    @declare_operation(ClusterOptions)
    def cluster(self, options: ClusterOptions) -> pd.DataFrame:
        """Group a dataset's proteins into homology clusters, and select a representative of each.

        Returns
        -------
        pandas.DataFrame
            A row per protein: ``id``, ``cluster`` and the id of its ``representative``.
        """
        from foldline.jobs.cluster import list_clusters

        return list_clusters(self.store, self.runner, options)

    @declare_operation(SplitOptions)
    def split(self, options: SplitOptions) -> SplitSummary:
        """Store the label ``split``, which divides a dataset into stratified parts that share no homologs.

        Returns
        -------
        SplitSummary
            A dict with the new version's reference, and the number of proteins and clusters in each part.
        """
        from foldline.jobs.split import split_dataset

        return split_dataset(self.store, self.runner, options)

    @declare_operation(SearchOptions)
    def search(self, options: SearchOptions) -> pd.DataFrame:
        """Find remote homologs in a dataset, or among the domains of SCOPe or CATH.

        Returns
        -------
        pandas.DataFrame
            A row per hit: ``query``, ``rank``, ``target``, ``score``, the evidence, and the target's labels.
        """
        from foldline.jobs.similarity.search import search_homologs

        return search_homologs(self.store, self.runner, options)

    def report_dataset(self, dataset: str, report: PathLike) -> None:
        """Write a dataset's HTML report: lengths, labels, redundancy, homologs across splits, and a 2-D map.

        Parameters
        ----------
        dataset : str
            ``NAME`` or ``NAME@VERSION``.
        report : str or path
            The HTML file to write.
        """
        from foldline.platform.reports.dataset import write_dataset_report

        write_dataset_report(self.store, self.runner, dataset, report)

    # Learning and models

    @declare_operation(EvaluateOptions)
    def evaluate(self, options: EvaluateOptions) -> Run:
        """Test how well a recipe, or a fitted model, predicts a label, and store the run.

        Returns
        -------
        Run
            The metrics are in ``info``, and the held-out predictions in ``tables["predictions"]``.
        """
        from foldline.platform.run_outputs import check_run_outputs, save_run

        check_run_outputs(options)
        if options.model is None:
            from foldline.jobs.learning.evaluation import evaluate_recipe

            run = evaluate_recipe(self.store, self.runner, options)
        else:
            from foldline.jobs.scoring import evaluate_model

            run = evaluate_model(self.store, self.runner, options)
        return save_run(self.store, run, options, "predictions")

    @declare_operation(RankOptions)
    def rank(self, options: RankOptions) -> Run:
        """Rank features by how well they predict a label, and store the run.

        Returns
        -------
        Run
            The features, best first, are in ``tables["ranking"]``.
        """
        from foldline.jobs.learning.ranking import rank_recipe_features
        from foldline.platform.run_outputs import check_run_outputs, save_run

        check_run_outputs(options)
        return save_run(self.store, rank_recipe_features(self.store, self.runner, options), options, "ranking")

    @declare_operation(TrainOptions)
    def train(self, options: TrainOptions) -> Model:
        """Train and store the next version of a model.

        Returns
        -------
        Model
            ``model["metrics"]`` comes from the proteins marked test or, without any, from nested folds.
        """
        from foldline.jobs.learning.registry import store_model
        from foldline.jobs.learning.training import train_model

        return store_model(self.store, train_model(self.store, self.runner, options), options.name, options.promote)

    def models(self, name: str | None = None) -> pd.DataFrame:
        """List the stored models.

        Parameters
        ----------
        name : str, optional
            Only this model's versions.

        Returns
        -------
        pandas.DataFrame
            A row per version.
        """
        from foldline.jobs.learning.registry import list_models

        return list_models(self.store, name)

    def model(self, name: PathLike) -> Model:
        """Open a trained model.

        Parameters
        ----------
        name : str or path
            ``NAME``, ``NAME@VERSION``, or a model file.

        Returns
        -------
        Model
        """
        from foldline.jobs.learning.models import open_model

        return open_model(self.store, name)

    def promote_model(self, reference: str) -> str:
        """Make a version the current one.

        Parameters
        ----------
        reference : str
            ``NAME@VERSION``, or ``NAME`` for its newest version.

        Returns
        -------
        str
            The reference of the current version.
        """
        from foldline.storage.models import ModelRegistry

        return f"{reference.partition('@')[0]}@{ModelRegistry(self.store).promote_version(reference)}"

    def rollback_model(self, name: str) -> str:
        """Undo a model's last promotion.

        Parameters
        ----------
        name : str
            The model's name.

        Returns
        -------
        str
            The reference of the version that is current again.
        """
        from foldline.storage.models import ModelRegistry

        return f"{name}@{ModelRegistry(self.store).rollback_promotion(name)}"

    def remove_model(self, reference: str) -> list[str]:
        """Remove a model from the store. ``compact`` then frees its space.

        Parameters
        ----------
        reference : str
            ``NAME`` for all versions, or ``NAME@VERSION``. The current version can go only with all the others.

        Returns
        -------
        list of str
            The references of the removed versions.
        """
        from foldline.storage.models import ModelRegistry

        return ModelRegistry(self.store).remove_versions(reference)

    def remove_runs(self, *references: str) -> list[str]:
        """Remove runs from the store. ``compact`` then frees their space.

        Parameters
        ----------
        *references : str
            Run ids or their beginnings, or ``last``. If one is unknown, nothing is removed.

        Returns
        -------
        list of str
            The ids of the removed runs.
        """
        from foldline.storage.runs import RunRepository

        return RunRepository(self.store).remove_runs(references)

    def export_model(self, reference: str, path: PathLike | None = None) -> str:
        """Write a model as one file.

        Parameters
        ----------
        reference : str
            ``NAME`` or ``NAME@VERSION``.
        path : str or path, optional
            By default, ``NAME.foldline``.

        Returns
        -------
        str
            The file's path.
        """
        from foldline.jobs.learning.registry import export_model

        return export_model(self.store, reference, path)

    def import_model(self, path: PathLike, name: str | None = None, *, promote: bool | None = None) -> Model:
        """Store the model in a file. No code in the file is run.

        Parameters
        ----------
        path : str or path
            A file from ``export_model``.
        name : str, optional
            By default, the name that it was exported under.
        promote : bool, optional
            Whether it becomes the current version. By default, only if the name has none.

        Returns
        -------
        Model
        """
        from foldline.jobs.learning.registry import import_model

        return import_model(self.store, path, name, promote)

    def download_models(self, sizes: str | Sequence[str] = ("150M",), folder: PathLike | None = None) -> list[str]:
        """Fetch ESM-2's weights ahead of time.

        Parameters
        ----------
        sizes : str or sequence of str
            The model sizes.
        folder : str or path, optional
            A directory to copy to another machine. By default, the cache.

        Returns
        -------
        list of str
            The paths of the weights.
        """
        from foldline.encoders.esm2.weights import download_weights

        return list(map(str, download_weights([sizes] if isinstance(sizes, str) else sizes, folder)))

    @declare_operation(ExperimentOptions)
    def experiment(self, options: ExperimentOptions) -> pd.DataFrame:
        """Run an experiment on each dataset, and store its runs.

        Returns
        -------
        pandas.DataFrame
            One row of metrics for each run or, if the experiment names a ``table``, that table of each run.
        """
        from foldline.jobs.learning.experiments import run_experiment

        return run_experiment(self.store, self.runner, options)

    def experiments(self) -> pd.DataFrame:
        """List the built-in experiments.

        Returns
        -------
        pandas.DataFrame
            Each experiment's ``name``, ``recipe``, number of ``runs`` on one dataset, and ``description``.
        """
        from foldline.jobs.learning.experiments import list_builtin_experiments

        return list_builtin_experiments()

    @declare_operation(TrainBuiltinOptions)
    def train_builtin(self, options: TrainBuiltinOptions) -> pd.DataFrame:
        """Train a built-in model from the public data sets, and write a file that ``predict`` takes as ``model``.

        Returns
        -------
        pandas.DataFrame
            The held-out metrics of that file: ``measure``, ``value`` and the number of cases ``n``.
        """
        from foldline.jobs.train_builtin import train_builtin_model

        return train_builtin_model(self.runner, options)

    # Runs

    def runs(self, dataset: str | None = None, target: str | None = None) -> pd.DataFrame:
        """Return a row for each stored run, oldest first.

        Parameters
        ----------
        dataset : str, optional
            Only the runs on this ``NAME`` or ``NAME@VERSION``.
        target : str, optional
            Only the runs on this label.
        """
        from foldline.platform.reports.run_listing import list_runs

        return list_runs(self.store, dataset, target)

    def run(self, run: str | Run = "last") -> Run:
        """Open a stored run.

        Parameters
        ----------
        run : str or Run, default "last"
            An id, a prefix of it, ``last``, or ``last~N`` for the Nth before the last. A ``Run`` is returned as it is.
        """
        from foldline.storage.runs import RunRepository

        return RunRepository(self.store).open_run(run) if isinstance(run, str) else run

    def compare_runs(self, first: str | Run, second: str | Run) -> PairedComparison | RankingOverlap:
        """Run a paired test of two evaluations on the proteins that they share, or test the overlap of two rankings.

        Parameters
        ----------
        first, second : str or Run
            As for ``run``.

        Returns
        -------
        dict
            For evaluations, the two scores, their ``difference`` with its interval, and the ``p_value``.
        """
        from foldline.jobs.learning.comparison import compare_runs

        return compare_runs(self.run(first), self.run(second))

    def report(self, run: str | Run, path: PathLike) -> None:
        """Write a stored run's report.

        Parameters
        ----------
        run : str or Run
            As for ``run``.
        path : str or path
            The HTML file.
        """
        from foldline.platform.reports import write_run_report

        write_run_report(self.run(run), path)

    # Jobs, schedules and the server

    def submit(self, spec: PathLike) -> JobRecord:
        """Validate a job's spec and start it in the background, on this workspace's cluster or else on the spec's.

        After a failed or cancelled job of the same spec, only the steps without a current result run.

        Parameters
        ----------
        spec : str or path
            The TOML file.

        Returns
        -------
        dict
            The job's record, with ``id`` and ``state``.
        """
        from foldline.platform.submission.launch import submit_job

        return submit_job(self.store, Path(spec), self.cluster_spec, self.runtime)

    def jobs(self) -> pd.DataFrame:
        """Return a row for each job, oldest first."""
        from foldline.platform.submission.control import list_jobs

        return list_jobs(self._job_repository)

    def job(self, id: str, *, wait: bool = False) -> JobRecord:
        """Return a job's record.

        Parameters
        ----------
        id : str
            The job's id, a prefix of it, or ``last``.
        wait : bool, default False
            Block until the job has ended.

        Returns
        -------
        dict
            Its ``state`` is ``queued``, ``running``, ``done``, ``failed`` or ``cancelled``. Each of its ``steps`` has
            a ``result`` once it is done, and ``progress`` while it runs.
        """
        from foldline.platform.submission.control import get_job_status, wait_for_job

        return (wait_for_job if wait else get_job_status)(self._job_repository, id)

    def job_log(self, id: str) -> str:
        """Return what a job's driver has written so far.

        Parameters
        ----------
        id : str
            The job's id, a prefix of it, or ``last``.
        """
        from foldline.platform.submission.control import read_job_log

        return read_job_log(self._job_repository, self._job_repository.get_record(id))

    def follow_job(self, id: str) -> Iterator[str]:
        """Yield a job's log as it grows, until the job ends.

        Parameters
        ----------
        id : str
            The job's id, a prefix of it, or ``last``.
        """
        from foldline.platform.submission.control import follow_job_log

        return follow_job_log(self._job_repository, id)

    def cancel_job(self, id: str) -> JobRecord:
        """Stop a job and its workers, and return its record. Finished work is kept.

        Parameters
        ----------
        id : str
            The job's id, a prefix of it, or ``last``.
        """
        from foldline.platform.submission.control import cancel_job

        return cancel_job(self._job_repository, id)

    def remove_jobs(self, *ids: str) -> list[str]:
        """Delete the records and logs of ended jobs, and return their ids. What the jobs computed is kept.

        Parameters
        ----------
        *ids : str
            Ids, prefixes of ids, or ``last``. If any is unknown or still active, none is removed.
        """
        from foldline.platform.submission.control import remove_jobs

        return remove_jobs(self._job_repository, ids)

    @declare_operation(ScheduleOptions)
    def add_schedule(self, options: ScheduleOptions) -> dict[str, Any]:
        """Store a schedule that reads its sources again, and retrains a model when they have changed.

        Returns
        -------
        dict
            The stored options, and the time of the ``next`` tick.
        """
        from foldline.platform.scheduling.specs import add_schedule

        return add_schedule(self.store, options)

    def schedules(self) -> pd.DataFrame:
        """Return a row for each schedule, with its next tick and its last outcome."""
        from foldline.platform.scheduling.scheduler import list_schedules

        return list_schedules(self.store)

    def decisions(self, schedule: str | None = None) -> pd.DataFrame:
        """Return each tick's outcome and reason, oldest first. The column ``figures`` holds the statistics.

        Parameters
        ----------
        schedule : str, optional
            A schedule's name. Default: all schedules.
        """
        from foldline.platform.scheduling.scheduler import list_decisions

        return list_decisions(self.store, schedule)

    def remove_schedule(self, name: str) -> None:
        """Remove a schedule. Its models, datasets and decisions are kept.

        Parameters
        ----------
        name : str
            The schedule's name.
        """
        from foldline.storage.schedules import ScheduleRepository

        ScheduleRepository(self.store.commit_log).remove_schedule(name)

    def run_schedules(self, *names: str, force: bool = False, now: datetime | None = None) -> list[DecisionRecord]:
        """Run the schedules that are due.

        Parameters
        ----------
        *names : str
            The schedules. Default: all.
        force : bool, default False
            Run them even if they are not due.
        now : datetime, optional
            The current time, with a time zone. Default: the system clock.

        Returns
        -------
        list of dict
            The decisions. Each ``outcome`` is ``promoted``, ``kept``, ``unchanged`` or ``failed``.
        """
        from foldline.platform.scheduling.scheduler import run_due_schedules

        return run_due_schedules(self, names, force, now)  # type: ignore[arg-type, unused-ignore]

    def run_schedules_forever(self, *names: str, force: bool = False) -> Iterator[DecisionRecord]:
        """Yield each decision as its tick comes. Workers are released between ticks.

        Parameters
        ----------
        *names : str
            The schedules. Default: all.
        force : bool, default False
            Run them at once, even if they are not due.
        """
        from foldline.platform.scheduling.scheduler import run_schedules_forever

        return run_schedules_forever(self, names, force)  # type: ignore[arg-type, unused-ignore]

    @declare_operation(ServeOptions)
    def serve(self, options: ServeOptions) -> None:
        """Serve the prediction page and its JSON API until interrupted. Needs the extra ``serve``."""
        from foldline.platform.server.listener import run_server

        run_server(self.store, self.runner, options)

    @property
    def _job_repository(self) -> JobRepository:
        from foldline.storage.jobs import JobRepository

        return JobRepository(self.store.commit_log)

    # Queries and maintenance

    @declare_operation(QueryOptions)
    def query(self, options: QueryOptions) -> Any:
        """Run one read-only SELECT statement.

        Returns
        -------
        pandas.DataFrame, pyarrow.Table, dask.dataframe.DataFrame or None
            The result, in memory; None if it was written to ``output``.
        """
        from foldline.jobs.listings import query_store

        return query_store(self.store, options)

    def tables(self) -> pd.DataFrame:
        """List the tables that ``query`` can read.

        Returns
        -------
        pandas.DataFrame
            Each ``table`` and its ``columns``.
        """
        from foldline.jobs.listings import list_sql_tables

        return list_sql_tables(self.store)

    def store_info(self) -> StoreDescription:
        """Describe the store.

        Returns
        -------
        dict
            Its size by section, and the lineage of its datasets, runs and models.
        """
        from foldline.storage.maintenance.inspection import describe_store

        return describe_store(self.store)

    @declare_operation(VerifyOptions)
    def verify_store(self, options: VerifyOptions) -> VerificationResult:
        """Check every manifest and file against its checksum.

        Returns
        -------
        dict
            ``ok``, the number of ``files``, and the ``damaged`` ones, each with a remedy.
        """
        from foldline.jobs.maintenance import run_verification

        return run_verification(self.store, self.runner, options)

    @declare_operation(CompactOptions)
    def compact_store(self, options: CompactOptions) -> CompactionResult:
        """Merge small files, and delete those that were replaced or never committed.

        Returns
        -------
        dict
            What was merged, purged and deleted, and the net ``freed_bytes``.
        """
        from foldline.jobs.maintenance import run_compaction

        return run_compaction(self.store, self.runner, options)
