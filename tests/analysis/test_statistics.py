import itertools
import math
import random

import numpy as np
import pytest
from scipy import stats

from tests.support.internals import (
    SingleUnits,
    Stratum,
    all_of,
    clustered,
    detectable_drop,
    percentile,
    stratified_test,
    wilson,
)


@pytest.mark.parametrize(("hits", "n"), [(0, 1), (20, 20), (0, 20), (7, 10), (431, 1000)])
def test_wilson_agrees_with_scipy(hits, n):
    assert wilson(hits / n, n) == pytest.approx(tuple(stats.binomtest(hits, n).proportion_ci(method="wilson")))


@pytest.mark.parametrize("n", [1, 2, 7, 100])
def test_percentiles_agree_with_numpy(n):
    data = sorted(random.Random(n).sample(range(1000), n))
    assert [percentile(data, q) for q in (0.5, 0.95, 0.99)] == pytest.approx(np.percentile(data, [50, 95, 99]))


def test_all_of_is_a_ratio_of_binomials():
    small = [(hits, n, k) for n in range(1, 9) for hits in range(n + 1) for k in range(1, n + 1)]
    for hits, n, k in [*small, (199_000, 200_000, 300), (199_999, 200_000, 100_000), (200_000, 200_000, 200_000)]:
        assert all_of(hits, n, k) == pytest.approx(stats.hypergeom.pmf(k, n, hits, k), rel=1e-7)


@pytest.mark.parametrize("counts", [(5, 5, 0, 5), (4, 5, 3, 5), (0, 3, 2, 9), (700, 1000, 650, 990), (3, 3, 3, 3)])
def test_one_task_is_fishers_exact_test(counts):
    old, old_n, new, new_n = counts
    table = [[new, new_n - new], [old, old_n - old]]
    expected = [stats.fisher_exact(table, alternative=side).pvalue for side in ("less", "greater")]
    assert stratified_test([Stratum(*counts)]) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(8))
def test_many_tasks_are_a_convolution_of_hypergeometrics(seed):
    rng = random.Random(seed)
    sizes = [(rng.randint(1, 8), rng.randint(1, 8)) for _ in range(40)]
    strata = [Stratum(rng.randint(0, a), a, rng.randint(0, b), b) for a, b in sizes]
    pmf = np.array([1.0])
    for old, old_n, new, new_n in strata:
        pmf = np.convolve(pmf, stats.hypergeom.pmf(range(new_n + 1), old_n + new_n, old + new, new_n))
    seen = sum(each.candidate_passes for each in strata)
    assert stratified_test(strata) == pytest.approx((pmf[: seen + 1].sum(), pmf[seen:].sum()))


def test_single_repeats_are_the_sign_test():
    strata = [Stratum(1, 1, 0, 1)] * 9 + [Stratum(0, 1, 1, 1)] * 2 + [Stratum(1, 1, 1, 1)] * 20
    assert stratified_test(strata).worse == pytest.approx(stats.binomtest(2, 11, alternative="less").pvalue)


def test_huge_runs_stay_close_to_exact():
    expected = stats.hypergeom.cdf(159_500, 400_000, 319_500, 200_000)
    assert stratified_test([Stratum(160_000, 200_000, 159_500, 200_000)]).worse == pytest.approx(expected, rel=0.01)


def test_a_result_far_in_the_tail_is_significant():
    assert stratified_test([Stratum(5, 5, 0, 5)] * 100) == pytest.approx((0, 1))
    assert stratified_test([Stratum(0, 5, 5, 5)] * 100) == pytest.approx((1, 0))


def test_the_detectable_drop_is_the_least_that_the_test_finds():
    assert detectable_drop([Stratum(1, 1, 0, 1)] * 30, 0.05) == pytest.approx(5 / 30)  # 2^-5 < 0.05 < 2^-4
    assert detectable_drop([Stratum(1, 1, 0, 1)] * 4, 0.05) is None
    assert detectable_drop([Stratum(0, 5, 0, 5)] * 30, 0.05) is None


def test_repeats_narrow_an_interval_only_as_far_as_tasks_resemble_each_other():
    all_or_nothing = clustered([(1.0, 1)] * 7 + [(0.0, 1)] * 3, SingleUnits(), 500)
    alike = clustered([(0.7, 1)] * 10, SingleUnits(), 500)
    assert all_or_nothing[1:] == pytest.approx(wilson(0.7, 10))
    assert wilson(0.7, 10)[0] < alike[1] < wilson(0.7, 500)[0]


@pytest.mark.parametrize(("chance", "tasks"), list(itertools.product([(0.3, 0.1), (5, 5)], [10, 30])))
def test_intervals_cover_in_other_populations(chance, tasks):
    rng, truth = np.random.default_rng(1), chance[0] / math.fsum(chance)
    shares = rng.binomial(5, rng.beta(*chance, size=(1500, tasks))) / 5
    intervals = [clustered([(share, 1) for share in row], SingleUnits(), tasks * 5)[1:] for row in shares.tolist()]
    assert np.mean([low <= truth <= high for low, high in intervals]) >= 0.93
