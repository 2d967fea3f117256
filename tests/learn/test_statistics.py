import numpy as np
import pytest
from scipy import stats

from foldline.learn import statistics


def test_copies_do_not_narrow_the_accuracy_interval():
    correct = np.arange(50) < 40
    interval = statistics.compute_accuracy_interval(correct, np.arange(50))
    assert interval == pytest.approx(list(stats.binomtest(40, 50).proportion_ci(method="wilson")))
    copied_interval = statistics.compute_accuracy_interval(np.repeat(correct, 9), np.repeat(np.arange(50), 9))
    assert copied_interval == pytest.approx(interval)


def test_mcnemar_test_is_exact_and_accounts_for_clusters():
    first = np.repeat([1, 1, 0, 0], [30, 3, 9, 8])
    second = np.repeat([1, 0, 1, 0], [30, 3, 9, 8])
    result = statistics.run_mcnemar_test(first, second)
    assert (result["only_a"], result["only_b"], result["difference"]) == (3, 9, pytest.approx(0.12))
    assert result["p_value"] == pytest.approx(stats.binomtest(3, 12).pvalue)
    copies = (np.repeat(first, 9), np.repeat(second, 9))
    assert statistics.run_mcnemar_test(*copies)["p_value"] < 1e-6
    assert statistics.run_mcnemar_test(*copies, np.repeat(np.arange(50), 9))["p_value"] > 0.05
    assert statistics.run_mcnemar_test(first, first)["p_value"] == 1


def test_cluster_bootstrap_matches_the_t_test_whatever_the_copies():
    values = np.random.default_rng(0).normal(0.2, size=60)
    copies = np.tile(values, 5)
    means = statistics.bootstrap_clusters(lambda entries: copies[entries].mean(), np.tile(np.arange(60), 5))
    reference = stats.ttest_1samp(values, 0)
    assert statistics.compute_percentile_interval(means) == pytest.approx(reference.confidence_interval(), abs=0.06)
    p_value = statistics.compute_bootstrap_p_value(values.mean(), means, 60)
    assert p_value == pytest.approx(reference.pvalue, rel=0.6)
