"""Grid search, leave-one-out prediction and incremental fitting through dask-ml.

No other module imports dask-ml, because it depends on private names of scikit-learn and takes a second to import.
Every function here takes a scheduler function from ``Runner.open_scheduler``. Given a client instead, dask-ml would
retry a failed task forever and hold every finished result on the workers.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import dask
import dask.array as da
import dask.threaded
import numpy as np
from dask_ml.model_selection import GridSearchCV
from dask_ml.wrappers import Incremental, ParallelPostFit
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from foldline.learn.splitters import Split
from foldline.learn.steps import Steps, transform_samples
from foldline.learn.tasks.protein import ProteinTask
from foldline.schemas.arrays import Float64Array, Int64Array

Scheduler = Callable[..., Any]

BLOCKS_PER_CHECKPOINT = 8
"""The blocks that an incremental fit reads before it returns its model to the driver. This bounds both the memory of
blocks that are read ahead, and the work that is lost with a worker."""

_path_scores: WeakKeyDictionary[Any, list[float]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The result of ``search_grid``.

    Attributes
    ----------
    scores : ndarray of shape (split_count, candidate_count, path_length)
    fitted_steps : list
        For each split, the leading steps that all candidates share, as they were fitted on it.
    """

    scores: Float64Array
    fitted_steps: list[Steps]


@dataclass(frozen=True)
class PathScorer:
    """Scores a fitted candidate at each value of its path parameter, with a task's metric."""

    task: ProteinTask
    metric: str

    def score_step(self, candidate: Any, X: Any, y: NDArray[Any], *, step_index: int) -> float:
        """Return the score at one value. dask-ml calls one scorer per value, so all are computed on the first call."""
        if candidate not in _path_scores:
            estimator = candidate
            if isinstance(candidate, Pipeline):
                estimator = candidate[-1]
                X = transform_samples(candidate.steps[:-1], X)
            slope = estimator.fitted_.slope
            path = estimator.compute_path_scores(X)
            _path_scores[candidate] = [self.task.score_for_tuning(self.metric, y, scores, slope) for scores in path]
        scores = _path_scores[candidate]
        return scores[min(step_index, len(scores) - 1)]  # a constant model has one score for the whole path


def search_grid(
    scheduler: Scheduler,
    estimator: Any,
    candidates: Sequence[Mapping[str, Any]],
    X: Any,
    y: NDArray[Any],
    splits: Sequence[Split],
    scorer: PathScorer,
    path_length: int,
    shared_step_count: int = 0,
) -> SearchResult:
    """Fit and score every candidate on every split with dask-ml's ``GridSearchCV``.

    dask-ml fits a step of a ``Pipeline`` once for all candidates that agree up to it. So a split has one feature
    ranking for all numbers of top features, and one distance matrix for all kernel parameters.

    Parameters
    ----------
    scheduler : callable
    estimator : Pipeline or TaskEstimator
    candidates : sequence of mapping
        The parameters of each candidate, for ``estimator.set_params``.
    X : Delayed
        The samples, on the workers.
    y : ndarray
        The encoded target of ``X``.
    splits : sequence of tuple
        Training and test indices into ``X``.
    scorer : PathScorer
    path_length : int
        The number of values of the path parameter that each candidate covers.
    shared_step_count : int
        The number of leading steps to return fitted.

    Returns
    -------
    SearchResult
    """
    fitted_steps: list[Steps] = [[] for _ in splits]

    def compute_graph(graph: dict[Any, Any], keys: list[Any], **_: Any) -> Any:
        step_tasks = _create_step_tasks(graph, len(splits), shared_step_count) if shared_step_count else {}
        results = scheduler({**graph, **step_tasks}, [*keys, *step_tasks])
        fitted_steps[: len(step_tasks)] = results[len(keys) :]
        return results[: len(keys)]

    search = GridSearchCV(
        estimator,
        [{name: [value] for name, value in candidate.items()} for candidate in candidates],
        scoring={f"step{index}": partial(scorer.score_step, step_index=index) for index in range(path_length)},
        cv=list(splits),
        iid=False,  # the default weights the folds by size, unlike scikit-learn
        refit=False,
        cache_cv=False,  # the default keeps a copy of the matrix for each fold
        scheduler=compute_graph,
    )
    with np.errstate(invalid="ignore"):  # dask-ml ranks the scores, which are NaN where a metric is undefined
        results = search.fit(X, y).cv_results_
    scores = np.empty((len(splits), len(candidates), path_length))
    for split_index, step_index in np.ndindex(len(splits), path_length):
        scores[split_index, :, step_index] = results[f"split{split_index}_test_step{step_index}"]
    return SearchResult(scores, fitted_steps)


def _create_step_tasks(graph: Mapping[Any, Any], split_count: int, step_count: int) -> dict[Any, Any]:
    """Create tasks that extract the first candidate's leading steps, which ``GridSearchCV`` would discard."""
    name = next(key[0] for key in graph if isinstance(key, tuple) and key[0].startswith("pipeline-"))
    get_steps = partial(_get_leading_steps, step_count=step_count)
    return {(f"steps-{name}", index): (get_steps, (name, 0, index)) for index in range(split_count)}


def _get_leading_steps(pipeline_and_seconds: tuple[Pipeline, float], step_count: int) -> Steps:
    return list(pipeline_and_seconds[0].steps[:step_count])


def predict_in_blocks(predictor: Any, rows: Int64Array, block_rows: int) -> list[Any]:
    """Spread a predictor's rows over tasks with dask-ml's ``ParallelPostFit``.

    Parameters
    ----------
    predictor : Delayed
        A fitted ``JackknifePredictor``, on the workers.
    rows : ndarray of int
        The rows to predict; at least one.
    block_rows : int
        The most rows in one task.

    Returns
    -------
    list of Delayed
        The scores of each block.
    """
    indices = da.from_array(rows[:, None], chunks=(block_rows, 1))
    predictions = ParallelPostFit(predictor, predict_meta=np.empty(0)).predict(indices)
    return list(predictions.to_delayed(optimize_graph=False))


def fit_incrementally(scheduler: Scheduler, estimator: Any, X_blocks: Sequence[Any], y_blocks: Sequence[Any]) -> Any:
    """Make one pass over blocks of samples with dask-ml's ``Incremental``. May be called from several threads.

    Parameters
    ----------
    scheduler : callable
    estimator : object
        An unfitted estimator with ``partial_fit``. It is cloned.
    X_blocks, y_blocks : sequence of Delayed
        The arguments of each call of ``partial_fit``, in order; at least one. They may be of any type.

    Returns
    -------
    object
        The fitted clone.
    """
    # `Incremental` insists on a scorer, which only its own `score` would call.
    incremental = Incremental(estimator, scoring="r2", shuffle_blocks=False)
    with _DEFAULT_SCHEDULER.use(scheduler):
        for start in range(0, len(X_blocks), BLOCKS_PER_CHECKPOINT):
            blocks = slice(start, start + BLOCKS_PER_CHECKPOINT)
            incremental.partial_fit(_wrap_blocks(X_blocks[blocks]), _wrap_blocks(y_blocks[blocks]))
    return incremental.estimator_


def _wrap_blocks(blocks: Sequence[Any]) -> Any:
    """Return a Dask array with one chunk per block. ``Incremental`` reads only its keys, so the shape is nominal."""
    return da.concatenate([da.from_delayed(block, shape=(1,), dtype=np.float32) for block in blocks])


class _ThreadLocalScheduler:
    """Makes a scheduler Dask's default in one thread. ``Incremental`` takes none, and Dask's default is global."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._schedulers: dict[int, Scheduler] = {}
        self._configuration = ExitStack()

    def __call__(self, graph: Any, keys: Any, **options: Any) -> Any:
        return self._schedulers.get(threading.get_ident(), dask.threaded.get)(graph, keys, **options)

    @contextmanager
    def use(self, scheduler: Scheduler) -> Iterator[None]:
        with self._lock:
            if not self._schedulers:
                self._configuration.enter_context(dask.config.set(scheduler=self))
            self._schedulers[threading.get_ident()] = scheduler
        try:
            yield
        finally:
            with self._lock:
                del self._schedulers[threading.get_ident()]
                if not self._schedulers:
                    self._configuration.close()


_DEFAULT_SCHEDULER = _ThreadLocalScheduler()
