"""The SVM solver as scikit-learn estimators and pipeline steps.

The classifiers take an array or ``PairwiseRows``. With the latter, all folds and candidates of a search share one
distance matrix.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from foldline.learn.calibration import MIN_CALIBRATION_SAMPLES, compute_probabilities, fit_slope
from foldline.learn.splitters import create_splits
from foldline.learn.svm.elimination import rank_by_elimination
from foldline.learn.svm.kernel_matrix import compute_kernel_block
from foldline.learn.svm.model import SvmModel, compute_cross_kernel
from foldline.learn.svm.multiclass import MulticlassProblem, MultilabelProblem, OneVsOneProblem, OneVsRestProblem
from foldline.learn.svm.pairwise import PairwiseRows
from foldline.schemas.arrays import Float64Array, Int64Array
from foldline.schemas.recipes import Selection, SvmParameters

_CALIBRATION_CV_FOLDS = 5
_FLOAT_TYPES = [np.float64, np.float32]


class _TrainingSet(NamedTuple):
    """Validated training data, with the parameters that depend on it resolved."""

    points: PairwiseRows
    labels: NDArray[Any]
    problem: MulticlassProblem
    gamma: float
    """0 for the linear kernel."""
    parameters: SvmParameters

    def fit_path(self, costs: Sequence[float]) -> tuple[Float64Array, Float64Array]:
        """Return ``alpha`` and ``bias`` at each of the ascending ``costs``."""
        cache = self.points.cache
        tol = self.parameters.tol
        class_costs = np.multiply.outer(costs, self.problem.compute_class_weights(self.parameters.class_weight))
        if cache.is_dense:
            return self.problem.fit_path(cache.get_pairwise(not self.gamma), self.gamma, class_costs, tol)
        solutions = [self.problem.fit_with_libsvm(cache.matrix, self.gamma, step, tol) for step in class_costs]
        return np.stack([alpha for alpha, _ in solutions]), np.stack([bias for _, bias in solutions])

    def build_model(self, alpha: Float64Array, bias: Float64Array) -> SvmModel:
        """Keep the support vectors of one step's solution."""
        support = np.flatnonzero(alpha.any(axis=0))
        return SvmModel(
            support_vectors=self.points.cache.matrix[self.problem.rows[support]],
            offsets=np.searchsorted(support, self.problem.offsets),
            alpha=np.ascontiguousarray(alpha[:, support]),
            bias=bias,
            gamma=self.gamma,
            is_one_vs_rest=isinstance(self.problem, OneVsRestProblem),
        )


class SVMClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A support vector classifier that gives the predictions of scikit-learn's ``SVC``.

    Parameters
    ----------
    C
        The cost of a margin violation.
    kernel
        ``"rbf"`` or ``"linear"``.
    gamma
        The RBF kernel's coefficient: a number, ``"scale"`` or ``"auto"`` as in scikit-learn, or a number divided by
        the feature count, such as ``"0.5/d"``.
    class_weight
        ``"balanced"``, or multipliers of ``C`` by class.
    tol
        The solver's tolerance.
    multiclass
        ``"one-versus-one"`` or ``"one-versus-rest"``.
    probability
        Provide ``predict_proba``, which is calibrated on held-out folds and agrees with ``predict``.
    random_state
        The seed of the calibration folds.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels.
    model_ : SvmModel
        The support vectors and their weights.

    Examples
    --------
    >>> SVMClassifier(C=10).fit([[0], [1], [4], [5]], list("aabb")).predict([[0.5], [6]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        class_weight: Any = None,
        tol: float = 1e-3,
        multiclass: str = "one-versus-one",
        probability: bool = False,
        random_state: int = 0,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.class_weight = class_weight
        self.tol = tol
        self.multiclass = multiclass
        self.probability = probability
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the SVM.

        Parameters
        ----------
        X
            Samples × features, as an array or ``PairwiseRows``.
        y
            Each sample's class.

        Returns
        -------
        SVMClassifier
            This estimator.
        """
        training_set = _make_training_set(self, X, y, self.C)
        (alpha,), (bias,) = training_set.fit_path([training_set.parameters.C])
        self.classes_ = training_set.problem.classes
        self.model_ = training_set.build_model(alpha, bias)
        self._cache_token = training_set.points.cache.token
        self._support_rows = training_set.problem.rows[alpha.any(axis=0)]
        if self.probability:
            self.slope_ = self._calibrate_scores(training_set)
        return self

    def compute_scores(self, X: ArrayLike) -> Float64Array:
        """Score each class, also where there are only two.

        Parameters
        ----------
        X
            Samples × features.

        Returns
        -------
        ndarray
            Samples × ``classes_``: each class's smallest margin against another class, or its margin against the rest.
        """
        check_is_fitted(self, "model_")
        if _shares_distances(X, self._cache_token):
            return self.model_.score_kernel(_read_cross_kernel(X, self._support_rows, self.model_.gamma))
        return self.model_.compute_scores(validate_data(self, X, reset=False, dtype=_FLOAT_TYPES))

    def decision_function(self, X: ArrayLike) -> Float64Array:
        """Return ``compute_scores(X)`` or, for two classes, only the second class's column."""
        scores = self.compute_scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the class of each row of ``X``."""
        codes = self.compute_scores(X).argmax(axis=1)
        return np.asarray(self.classes_[codes])

    @available_if(lambda self: self.probability)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: ArrayLike) -> Float64Array:
        """Return the calibrated probabilities of ``classes_`` for each row of ``X``."""
        return compute_probabilities(self.compute_scores(X), self.slope_)

    def jackknife(self, X: ArrayLike, y: ArrayLike) -> NDArray[Any]:
        """Predict each sample from all others, for the cost of a few dozen fits. The estimator is not modified.

        The result equals ``cross_val_predict`` with ``LeaveOneOut``, except that ``gamma="scale"``, which does not
        depend on the labels, is resolved once from all samples.

        Parameters
        ----------
        X
            Samples × features.
        y
            Each sample's class.

        Returns
        -------
        ndarray
            Each sample's predicted class.
        """
        codes = self.jackknife_scores(X, y).argmax(axis=1)
        return np.asarray(np.unique(np.asarray(y))[codes])

    def jackknife_scores(self, X: ArrayLike, y: ArrayLike, test_indices: ArrayLike | None = None) -> Float64Array:
        """Compute leave-one-out class scores by warm start. The estimator is not modified.

        Parameters
        ----------
        X
            Samples × features, as an array or ``PairwiseRows``.
        y
            Each sample's class.
        test_indices
            The samples to leave out in turn. By default, all.

        Returns
        -------
        ndarray
            ``test_indices`` × ``np.unique(y)``. A class whose only sample is left out scores minus infinity.
        """
        estimator = self._copy_unfitted()
        training_set = _make_training_set(estimator, X, y, self.C)
        points, labels, problem, gamma, parameters = training_set
        indices = np.arange(len(labels)) if test_indices is None else np.asarray(test_indices, np.int64)
        scores = np.empty((len(indices), len(problem.classes)))
        if not points.cache.is_dense:
            estimator.set_params(gamma=gamma or self.gamma)
            for position, index in enumerate(indices):
                others = np.delete(np.arange(len(labels)), index)
                scores[position] = estimator._score_split(training_set, others, np.array([index]))[0]
            return scores

        pairwise = points.cache.get_pairwise(not gamma)
        sorted_indices = np.argsort(problem.order)[indices]
        # Balanced weights must not count the sample that is left out, so they differ between its classes.
        batch_codes = problem.codes[sorted_indices] * (parameters.class_weight == "balanced")
        for code in np.unique(batch_codes).tolist():
            batch = batch_codes == code
            costs = parameters.C * problem.compute_class_weights(parameters.class_weight, excluded_code=code)
            scores[batch] = problem.compute_jackknife_scores(
                pairwise, gamma, costs, parameters.tol, sorted_indices[batch]
            )
        return scores

    def _copy_unfitted(self) -> "SVMClassifier":
        return SVMClassifier(**{name: getattr(self, name) for name in SvmParameters.model_fields})

    def _score_split(self, training_set: _TrainingSet, train: Int64Array, test: Int64Array) -> Float64Array:
        """Fit on ``train`` and score ``test``, with minus infinity for the classes that ``train`` lacks."""
        classes = training_set.problem.classes
        labels = training_set.labels[train]
        is_known = np.isin(classes, labels)
        scores = np.full((len(test), len(classes)), -np.inf)
        scores[:, is_known] = 0
        if is_known.sum() > 1:
            scores[:, is_known] = self.fit(training_set.points[train], labels).compute_scores(training_set.points[test])
        return scores

    def _calibrate_scores(self, training_set: _TrainingSet) -> float:
        codes = np.searchsorted(self.classes_, training_set.labels)
        rows = np.arange(len(codes))
        estimator = self._copy_unfitted()
        scores = np.empty((0, len(self.classes_)))
        true_codes = codes[:0]
        for train, test in create_splits(rows, codes, rows, _CALIBRATION_CV_FOLDS, self.random_state or 0):
            scores = np.concatenate([scores, estimator._score_split(training_set, train, test)])
            true_codes = np.concatenate([true_codes, codes[test]])
            if len(true_codes) >= MIN_CALIBRATION_SAMPLES:
                break
        return fit_slope(scores, true_codes)


class SVMPathClassifier(BaseEstimator):  # type: ignore[misc]
    """An ``SVMClassifier`` at several values of C, each warm-started from the next smaller one.

    It is one candidate of a grid search that covers the whole axis of C.

    Parameters
    ----------
    Cs
        The values of C, in any order.
    kernel, gamma, class_weight, tol, multiclass
        As in ``SVMClassifier``.

    Examples
    --------
    >>> path = SVMPathClassifier([10, 0.01]).fit([[0], [1], [2], [5]], list("aaab"))
    >>> path.predict_path([[0.5], [6]]).tolist()
    [['a', 'b'], ['a', 'a']]
    """

    def __init__(
        self,
        Cs: Sequence[float] = (1.0,),
        *,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        class_weight: Any = None,
        tol: float = 1e-3,
        multiclass: str = "one-versus-one",
    ) -> None:
        self.Cs = Cs
        self.kernel = kernel
        self.gamma = gamma
        self.class_weight = class_weight
        self.tol = tol
        self.multiclass = multiclass

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the path.

        Parameters
        ----------
        X
            Samples × features, as an array or ``PairwiseRows``.
        y
            Each sample's class or, for a multi-label target, an indicator matrix of samples × labels.

        Returns
        -------
        SVMPathClassifier
            This estimator.
        """
        costs, self._step_indices = np.unique(np.asarray(self.Cs, np.float64), return_inverse=True)
        self._training_set = _make_training_set(self, X, y, costs.min(), multilabel=np.ndim(y) == 2)
        self.classes_ = self._training_set.problem.classes
        self.alpha_, self.bias_ = self._training_set.fit_path(costs.tolist())
        return self

    @property
    def model_(self) -> SvmModel:
        """The fitted SVM at ``Cs[0]``."""
        step = self._step_indices[0]
        return self._training_set.build_model(self.alpha_[step], self.bias_[step])

    def compute_path_scores(self, X: ArrayLike) -> Float64Array:
        """Score each class at each value of C.

        Parameters
        ----------
        X
            Samples × features.

        Returns
        -------
        ndarray
            ``Cs`` × samples × ``classes_``.
        """
        check_is_fitted(self, "alpha_")
        points, _, problem, gamma, _ = self._training_set
        if _shares_distances(X, points.cache.token):
            cross_kernel = _read_cross_kernel(X, problem.rows, gamma)
        else:
            matrix = validate_data(self, X, reset=False, dtype=_FLOAT_TYPES)
            cross_kernel = compute_cross_kernel(points.cache.matrix[problem.rows], matrix, gamma)
        return problem.compute_scores(cross_kernel, problem.offsets, self.alpha_, self.bias_)[self._step_indices]

    def predict_path(self, X: ArrayLike) -> NDArray[Any]:
        """Return the predicted classes, as ``Cs`` × samples; for a multi-label target, the indicator matrices."""
        scores = self.compute_path_scores(X)
        if isinstance(self._training_set.problem, MultilabelProblem):
            return scores > 0
        return np.asarray(self.classes_[scores.argmax(axis=2)])

    def __sizeof__(self) -> int:
        """Count the training data, so that Dask scores a fitted path on the worker that holds it."""
        return self._training_set.points.__sizeof__() + self.alpha_.nbytes if hasattr(self, "alpha_") else 0


class PairwiseStep(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A pipeline step that computes the training set's distance matrix once, for all SVM candidates after it.

    Parameters
    ----------
    kernel
        The kernel of those SVMs: ``"rbf"`` or ``"linear"``.
    """

    def __init__(self, kernel: str = "rbf") -> None:
        self.kernel = kernel

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Record the feature count of ``X``."""
        validate_data(self, X, skip_check_array=True)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None) -> PairwiseRows:
        """Return ``X`` as ``PairwiseRows`` with a filled cache."""
        matrix = validate_data(self, X, dtype=_FLOAT_TYPES, ensure_min_features=0)
        return PairwiseRows.from_matrix(matrix).precompute(linear=self.kernel == "linear")

    def transform(self, X: ArrayLike) -> ArrayLike:
        """Return ``X`` unchanged: a fitted SVM computes the distances from new samples to its training points."""
        return X


class SVMRFE(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Select the features that linear SVM-RFE eliminates last.

    Parameters
    ----------
    n_features_to_select
        The number of features to keep. By default, half.
    step
        The number of features eliminated in each round or, below 1, the fraction of the remaining ones.
    C, tol
        The linear SVMs' cost and tolerance.

    Attributes
    ----------
    ranking_ : ndarray
        Each feature's rank, from 1 for the best.
    support_ : ndarray
        Whether each feature is selected.
    """

    def __init__(
        self, n_features_to_select: int | None = None, *, step: float = 1, C: float = 1.0, tol: float = 1e-3
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.step = step
        self.C = C
        self.tol = tol

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Rank the features.

        Parameters
        ----------
        X
            Samples × features.
        y
            Each sample's class.

        Returns
        -------
        SVMRFE
            This estimator.
        """
        matrix, labels = validate_data(self, X, y, dtype=np.float64)
        _check_labels(labels)
        requested = max(1, matrix.shape[1] // 2) if self.n_features_to_select is None else self.n_features_to_select
        (keep,) = Selection.parse({"top": requested, "step": self.step, "C": self.C}).top
        order = rank_by_elimination(matrix, labels, C=self.C, step=self.step, tol=self.tol, keep=keep)
        self.classes_ = np.unique(labels)
        self.ranking_ = np.argsort(order) + 1
        self.support_ = self.ranking_ <= keep
        return self

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class SVMFeatureRanker(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A pipeline step that orders all features by SVM-RFE, so that one ranking serves every top-k step after it.

    Parameters
    ----------
    step, C, tol
        As in ``SVMRFE``.
    keep
        The smallest k that follows. Elimination stops there.

    Attributes
    ----------
    order_ : ndarray
        Column indices, best first.
    """

    def __init__(self, *, step: float = 1, C: float = 1.0, tol: float = 1e-3, keep: int = 1) -> None:
        self.step = step
        self.C = C
        self.tol = tol
        self.keep = keep

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Rank the features. The parameters are those of ``SVMRFE.fit``."""
        matrix, labels = validate_data(self, X, y, dtype=_FLOAT_TYPES)
        self.order_ = rank_by_elimination(matrix, labels, C=self.C, step=self.step, tol=self.tol, keep=self.keep)
        return self

    def transform(self, X: ArrayLike) -> NDArray[Any]:
        """Return the columns of ``X``, best first."""
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, reset=False, dtype=_FLOAT_TYPES).take(self.order_, axis=1))


def resolve_gamma(gamma: float | str, points: PairwiseRows | NDArray[Any]) -> float:
    """Convert the ``gamma`` parameter of ``SVMClassifier`` to a number.

    Parameters
    ----------
    gamma
        A number, ``"scale"``, ``"auto"``, or a string such as ``"0.5/d"``.
    points
        The training samples × features.

    Returns
    -------
    float

    Examples
    --------
    >>> resolve_gamma("0.5/d", np.zeros((3, 10)))
    0.05
    """
    if not isinstance(gamma, str):
        return float(gamma)
    feature_count = int(points.shape[1])
    if gamma == "scale":
        variance = float(np.asarray(points).var(dtype=np.float64))
        return 1 / (feature_count * variance) if variance else 1.0
    return (1.0 if gamma == "auto" else float(gamma.removesuffix("/d"))) / feature_count


def _check_labels(labels: NDArray[Any]) -> None:
    if labels.dtype.kind != "i":
        check_classification_targets(labels)
    if (labels == labels[:1]).all():
        raise ValueError("an SVM needs at least two classes, but y has 1 class")


def _make_training_set(estimator: Any, X: Any, y: Any, cost: float, *, multilabel: bool = False) -> _TrainingSet:
    """Validate the data and the estimator's parameters, and set its ``n_features_in_``."""
    if isinstance(X, PairwiseRows):
        points = X
        labels = np.asarray(y)
        check_consistent_length(points.indices, labels)
        estimator.n_features_in_ = points.shape[1]
    else:
        matrix, labels = validate_data(estimator, X, y, dtype=_FLOAT_TYPES, multi_output=multilabel)
        points = PairwiseRows.from_matrix(matrix)
    values = {name: cost if name == "C" else getattr(estimator, name) for name in SvmParameters.model_fields}
    parameters = SvmParameters.parse(values, "the estimator svm")
    problem_type: type[MulticlassProblem] = MultilabelProblem
    if not multilabel:
        _check_labels(labels)
        problem_type = OneVsRestProblem if parameters.multiclass == "one-versus-rest" else OneVsOneProblem
    gamma = 0.0 if parameters.kernel == "linear" else resolve_gamma(parameters.gamma, points)
    return _TrainingSet(points, labels, problem_type.from_labels(points.indices, labels), gamma, parameters)


def _shares_distances(X: Any, cache_token: str) -> bool:
    """Whether ``X`` is a view of the training matrix, whose pairwise matrix then has its distances."""
    return isinstance(X, PairwiseRows) and X.cache.token == cache_token and X.cache.is_dense


def _read_cross_kernel(points: Any, training_rows: Int64Array, gamma: float) -> NDArray[np.float32]:
    return compute_kernel_block(points.cache.get_pairwise(not gamma), training_rows, points.indices, gamma)
