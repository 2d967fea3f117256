"""Find a task by name, or infer it from a label."""

from collections.abc import Sequence
from importlib.metadata import entry_points

from foldline.learn.tasks import (  # noqa: F401  # importing registers them
    classification,
    multilabel,
    regression,
    residue_classification,
    residue_regression,
)
from foldline.learn.tasks.base import TASK_TYPES, Match, Task
from foldline.schemas.arrays import Int64Array
from foldline.schemas.errors import InputError, NotFoundError

ENTRY_POINT_GROUP = "foldline.tasks"
_PACKAGE = __name__.rpartition(".")[0]


def get_task(name: str) -> Task:
    """Return a task.

    Parameters
    ----------
    name : str
        The name of a built-in task, of a ``Task`` subclass that is imported, or of an entry point in the group
        ``foldline.tasks``.

    Returns
    -------
    Task
    """
    if name not in TASK_TYPES:
        plugins = entry_points(group=ENTRY_POINT_GROUP)
        for plugin in plugins.select(name=name):
            plugin.load()
        if name not in TASK_TYPES:
            raise NotFoundError.from_choices("task", name, {*TASK_TYPES, *plugins.names})
    return TASK_TYPES[name]()


def infer_task(name: str, labels: Sequence[str], lengths: Int64Array, preferred: str | None = None) -> Task:
    """Choose the built-in task that fits a label best. Other tasks must be named.

    Parameters
    ----------
    name : str
        The label's name.
    labels : sequence of str
        Each protein's value.
    lengths : ndarray of int
        Each protein's length.
    preferred : str, optional
        The task that wins a tie, such as the only one that the recipe's estimator can serve.

    Returns
    -------
    Task

    Raises
    ------
    InputError
        If several tasks fit equally well.
    """
    tasks = [task_type() for task_type in TASK_TYPES.values() if task_type.__module__.startswith(_PACKAGE)]
    matches = {task.name: task.match_labels(labels, lengths) for task in tasks}
    best_match = max(matches.values())
    candidates = [task_name for task_name, match in matches.items() if match == best_match]
    if best_match == Match.POSSIBLE and preferred in candidates:
        return get_task(str(preferred))
    if len(candidates) > 1:
        distinct_labels = list(dict.fromkeys(labels))
        examples = ", ".join(f"{label:.20}" for label in distinct_labels[:4])
        raise InputError(
            f"the task is ambiguous: {name} has {len(distinct_labels):,} different values, such as {examples}",
            hint="set " + " or ".join(f"`task={candidate}`" for candidate in candidates),
        )
    return get_task(candidates[0])
