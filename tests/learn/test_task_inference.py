import numpy as np
import pytest

from foldline.learn.tasks.registry import get_task, infer_task
from foldline.schemas.errors import InputError


def infer_task_name(labels):
    return infer_task("label", labels, np.full(len(labels), 500)).name


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["a", "b", "a"], "classification"),
        (["-1", "1", "1"], "classification"),
        (["1", "2", "3", "4"] * 3, "classification"),
        (["001", "002", "007"] * 3, "classification"),
        (["3.40.50", "1.10.8"] * 3, "classification"),
        ([str(40 + number) for number in range(21)], "regression"),
        ([str(number / 4) for number in range(21)] * 5, "regression"),
        (["1e-3", "-2.5", "7"], "regression"),
        (["A;B", "A", "C"], "multilabel"),
    ],
)
def test_task_is_inferred(labels, expected):
    assert infer_task_name(labels) == expected


@pytest.mark.parametrize(
    "labels",
    [
        [str(40 + number) for number in range(21)] * 5,
        ["0.5", "1.0", "1.5"] * 5,
        [*(str(number / 7) for number in range(30)), ">100"],
        ["A;B", "C;D"] * 3,
    ],
)
def test_ambiguous_label_is_refused(labels):
    with pytest.raises(InputError, match="ambiguous"):
        infer_task_name(labels)


@pytest.mark.parametrize(
    ("labels", "model_classes", "classes", "values"),
    [
        (["1", "1.0", "0.0", None], [], ["0.0", "1"], [1, 1, 0, -1]),
        (["1.0", "2.0"], ["0", "1"], ["0", "1", "2.0"], [1, 2]),
        (["3.10", "3.100"], [], ["3.10", "3.100"], [0, 1]),
    ],
)
def test_spellings_of_one_integer_are_one_class(labels, model_classes, classes, values):
    target = get_task("classification").encode_target("label", labels, np.ones(len(labels)), model_classes)
    assert (target.classes, target.values.tolist()) == (classes, values)
