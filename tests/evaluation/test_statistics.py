import pytest

from fctrain.statistics import percentile, sign_test, wilson_interval


@pytest.mark.parametrize(
    ("share", "cases", "interval"), [(0.8, 10, (0.4902, 0.9433)), (1, 20, (0.8389, 1)), (0, 5, (0, 0.4345))]
)
def test_wilson_interval(share, cases, interval):
    assert wilson_interval(share, cases) == pytest.approx(interval, abs=1e-4)


def test_sign_test():
    assert [sign_test(*split) for split in [(0, 0), (6, 0), (1, 9), (4, 4)]] == [1, 2 / 64, 22 / 1024, 1]
    assert sign_test(2600, 2400) == pytest.approx(0.0049, abs=1e-4)


def test_percentile():
    assert [percentile(range(20, 0, -1), share) for share in (0.5, 0.95)] == [10, 19]
