"""How reports name and format metrics."""

from typing import NamedTuple

from foldline.learn.metrics import LOSS_METRICS


class MetricFormat(NamedTuple):
    """The presentation of one metric. Only a proportion of samples is shown as a percentage."""

    title: str
    is_percentage: bool = False
    remark: str = ""
    is_loss: bool = False

    @property
    def axis_label(self) -> str:
        return f"{self.title} (%)" if self.is_percentage else self.title

    def format_number(self, value: float) -> str:
        """Format ``value`` without a unit, rounding it once."""
        if self.is_percentage:
            return f"{100 * value:.1f}"
        return f"{value:.4g}" if self.is_loss else f"{value:.3f}"

    def format_value(self, value: float) -> str:
        """Format ``value`` with its unit."""
        return self.format_number(value) + ("%" if self.is_percentage else "")


METRIC_FORMATS = {
    "accuracy": MetricFormat("Accuracy", True),
    "sov": MetricFormat("SOV", True, "segment overlap"),
    "balanced_accuracy": MetricFormat("Balanced accuracy", True, "mean over classes"),
    "mcc": MetricFormat("MCC", remark="0 is chance"),
    "f1": MetricFormat("F1"),
    "auc": MetricFormat("AUC", remark="0.5 is chance"),
    "average_precision": MetricFormat("Average precision"),
    "spearman": MetricFormat("Spearman's ρ"),
    "pearson": MetricFormat("Pearson's r"),
    "rmse": MetricFormat("RMSE", remark="in the label's unit"),
    "r2": MetricFormat("R²", remark="0 for predicting the mean"),
    "stability": MetricFormat("Stability", remark="of the top features across folds"),
    "baseline": MetricFormat("Largest class", True, "the baseline accuracy"),
}
"""By key in a run's ``info``, in the order in which a report shows them."""


def get_metric_format(metric: str) -> MetricFormat:
    """Return the format of ``metric``. An unknown one, such as a scikit-learn scorer, is shown under its own name."""
    metric_format = METRIC_FORMATS.get(metric.replace("-", "_"), MetricFormat(metric))
    return metric_format._replace(is_loss=metric in LOSS_METRICS)
