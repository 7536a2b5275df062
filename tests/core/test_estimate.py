import pytest

from rlfw.core.statistics import mean_with_interval


def test_the_interval_is_students():
    # The standard error is 1 / sqrt(3), and t with 2 degrees of freedom is 4.303.
    assert mean_with_interval([1, 2, 3]) == pytest.approx((2, 2 - 2.484, 2 + 2.484), abs=1e-3)


def test_one_value_has_no_interval():
    assert mean_with_interval([7]) == (7, None, None)
