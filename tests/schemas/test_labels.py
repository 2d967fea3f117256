import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.schemas.labels import labels_are_equal, make_unique_names, parse_numeric_label


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_printed_floats_are_parsed_exactly(values):
    assert parse_numeric_label(pa.array(list(map(repr, values)))).to_pylist() == values


@pytest.mark.parametrize("text", ["007", "1,5", "nan", "inf", "1e999", "0x10", "1_000", "١", " 1", "1\n", "", "9" * 19])
def test_one_value_that_is_not_a_number_keeps_the_label_text(text):
    assert parse_numeric_label(pa.array(["1", text])) is None


def test_numeric_label_types():
    assert parse_numeric_label(pa.array(["+1", None, "-20"])).equals(pa.array([1, None, -20]))
    assert parse_numeric_label(pa.array([".5", "1.", "2E3"])).to_pylist() == [0.5, 1, 2000]
    assert parse_numeric_label(pa.array([None], pa.string())) is None
    assert labels_are_equal("1e3", "1000.0")
    assert not labels_are_equal("9" * 20, "9" * 19 + "8")


@given(st.lists(st.sampled_from(["a", "A", "x_a", "x_x_a", "b"]), unique=True), st.sets(st.sampled_from(["a", "x_b"])))
def test_unique_names_never_collide(names, reserved):
    unique_names = [name.lower() for name in make_unique_names(names, reserved, "x_")]
    assert len({*unique_names, *reserved}) == len(names) + len(reserved)
