"""The commands ``evaluate``, ``rank``, ``train`` and ``models``."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foldline.platform.cli.options import declare_command
from foldline.platform.cli.output import JsonFlag, Output, get_workspace, print_fields, print_json, print_table
from foldline.schemas.options.learning import EvaluateOptions, RankOptions, TrainOptions

if TYPE_CHECKING:
    from foldline.jobs.learning.models import Model
    from foldline.storage.runs import Run

commands = typer.Typer()
models = typer.Typer(no_args_is_help=True, help="List, promote, move, remove and download models.")
commands.add_typer(models, name="models")

ModelReference = Annotated[str, typer.Argument(metavar="MODEL", help="NAME, or NAME@VERSION.")]

_PER_CLASS_COLUMNS = ["label", "n", "sensitivity", "specificity", "precision", "mcc", "auc"]
_SECONDARY_METRICS = (
    *("accuracy", "baseline", "balanced_accuracy", "mcc", "f1", "auc", "average_precision"),
    *("spearman", "pearson", "rmse", "r2", "sov", "binary"),
)
_MODEL_FIELDS = ("target", "task", "classes", "dataset", "n", "recipe", "features", "estimator", "parameters")

logger = logging.getLogger("foldline")


@commands.command()
@declare_command(EvaluateOptions)
def evaluate(workspace: Any, options: EvaluateOptions, as_json: JsonFlag = False) -> None:
    """Test how well a recipe, or a fitted model, predicts a label of a dataset."""
    run = workspace.evaluate(options)
    if as_json:
        print_json(run.summary())
    elif options.output != "-":
        fields = _select_fields(run.info, "dataset", "target", "task", "model", "recipe", "features", "estimator")
        print_fields({"run": run.id, **fields, **_describe_metrics(run.info)})
        if "per_class" in run.tables:
            print()
            print_table(run.tables["per_class"].filter(_PER_CLASS_COLUMNS).round(3))


@commands.command()
@declare_command(RankOptions)
def rank(workspace: Any, options: RankOptions, as_json: JsonFlag = False) -> None:
    """Rank features by how well they predict a label."""
    run = workspace.rank(options)
    if as_json:
        print_json(run.summary())
        return
    if options.output is None:
        print_table(run.tables["ranking"])
    _log_ranking(run)


@commands.command()
@declare_command(TrainOptions)
def train(workspace: Any, options: TrainOptions, as_json: JsonFlag = False) -> None:
    """Train a model on a dataset, for `predict --model`."""
    _print_model(workspace.train(options), as_json)


@models.command("list")
def list_models(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="Only this model's versions.")] = None,
    output: Output = None,
    as_json: JsonFlag = False,
) -> None:
    """List every version of the store's models."""
    print_table(get_workspace(context).models(name), output, json_key="models" if as_json else None)


@models.command("show")
def show_model(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="NAME, NAME@VERSION or a file.")],
    as_json: JsonFlag = False,
) -> None:
    """Show what a model was trained on, and its metrics."""
    _print_model(get_workspace(context).model(model), as_json)


@models.command("promote")
def promote_model(context: typer.Context, model: ModelReference, as_json: JsonFlag = False) -> None:
    """Make a version (by default the newest) the current one."""
    print_fields({"current": get_workspace(context).promote_model(model)}, as_json)


@models.command("rollback")
def rollback_model(context: typer.Context, name: str, as_json: JsonFlag = False) -> None:
    """Undo a model's last promotion."""
    print_fields({"current": get_workspace(context).rollback_model(name)}, as_json)


@models.command("remove")
def remove_model(context: typer.Context, model: ModelReference, as_json: JsonFlag = False) -> None:
    """Remove one version of a model, or all of them. `store compact` then frees the space."""
    print_fields({"removed": get_workspace(context).remove_model(model)}, as_json)


@models.command("export")
def export_model(
    context: typer.Context,
    model: ModelReference,
    file: Annotated[str | None, typer.Argument(help="Default: NAME.foldline.")] = None,
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FILE", help="The same as FILE.")] = None,
) -> None:
    """Write a model as one file, with its recipe and metrics."""
    logger.info("Wrote %s", get_workspace(context).export_model(model, output or file))


@models.command("import")
def import_model(
    context: typer.Context,
    file: str,
    name: Annotated[str | None, typer.Option(help="Default: the name that it was exported under.")] = None,
    promote: Annotated[bool | None, typer.Option(help="Make it current. Default: only if the name is new.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Store the model in a file. No code in the file is run."""
    _print_model(get_workspace(context).import_model(file, name, promote=promote), as_json)


@models.command("download")
def download_models(
    context: typer.Context,
    sizes: Annotated[list[str] | None, typer.Argument(help="8M, 35M, 150M or 650M. Default: 150M.")] = None,
    directory: Annotated[
        str | None,
        typer.Option("--folder", "--output", "-o", help="Write the weights here, for FOLDLINE_WEIGHTS elsewhere."),
    ] = None,
) -> None:
    """Fetch ESM-2's weights ahead of time, for machines with no network."""
    print(*get_workspace(context).download_models(sizes or ["150M"], directory), sep="\n")


def _log_ranking(run: Run) -> None:
    logger.info("Run %s. %s", run.id, run["protocol"])
    if "top_k" in run.tables:
        sweep = ", ".join(f"{row.top}: {row.score:.3f}" for row in run.tables["top_k"].itertuples())
        logger.info("%s by top features: %s", run["metric"], sweep)
    families = ", ".join(f"{row.selected} of {row.family}" for row in run.tables["families"].itertuples())
    stability = "" if run["stability"] is None else f"; stability across folds {run['stability']:.2f}"
    logger.info("The top %d: %s%s", run["top"], families, stability)
    if "overlap" in run.info:
        message = "Shared with %(with)s: %(shared)d, against %(expected).1f by chance (p = %(p_value).2g)"
        logger.info(message, run["overlap"])


def _select_fields(info: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: info[key] for key in keys if info.get(key) not in (None, {}, [])}


def _format_score(metrics: Mapping[str, Any]) -> str:
    """Format a score with its interval. Records of release 0.1 have an interval only for the accuracy."""
    key = "score" if "score_interval" in metrics else "accuracy"
    if metrics.get(key) is None:
        return "undefined" if metrics.get("n") else "no proteins to measure"
    interval = metrics.get(f"{key}_interval")
    interval_text = f" (95% interval {interval[0]:.4f} to {interval[1]:.4f})" if interval else ""
    return f"{metrics[key]:.4f}{interval_text}, n = {metrics['n']:,}"


def _describe_metrics(info: Mapping[str, Any]) -> dict[str, Any]:
    """Return the printed fields of an evaluation, with its own metric first."""
    if not info:
        return {"score": "not measured"}
    metric = info["metric"].replace("-", "_") if "score_interval" in info else "accuracy"
    fields = {**_select_fields(info, "protocol"), metric: _format_score(info)}
    if "unrelated" in info:
        fields["with no homolog in training"] = _format_score(info["unrelated"])
    fields |= _select_fields(info, *(name for name in _SECONDARY_METRICS if name != metric), "parameters")
    for name, metrics in info.get("also", {}).items():
        fields[f"{name} {metric}"] = _format_score(metrics)
    return fields


def _print_model(model: Model, as_json: bool) -> None:
    metrics = model["metrics"]
    if as_json:
        summary = _select_fields(metrics, "metric", "score", "score_interval", "accuracy", "protocol")
        print_json({"model": model.reference, **summary, **model.info})
        return
    from foldline.schemas.provenance import load_origin

    fields = _select_fields(model.info, *_MODEL_FIELDS, "created", "user")
    if not any(model["classes"].values()):
        fields.pop("classes", None)
    for kind, origins in model["origins"].items():
        fields[f"{kind} origins"] = [str(load_origin(origin)) for origin in origins]
    metric_fields = {name: value for name, value in _describe_metrics(metrics).items() if name not in fields}
    print_fields({"model": model.reference, **fields, **metric_fields})
