import math

import numpy as np
import pystoi
import pytest
from scipy import stats

from latentlink.metrics.cues import CueErrors
from latentlink.metrics.curves import bd_rate, paired_interval, rate_for
from latentlink.metrics.quality import Intelligibility, si_sdr_db
from support import RATE, scene, si_sdr


@pytest.mark.parametrize("seed", range(3))
def test_scores_match_their_references(seed):
    noisy, clean = (audio[:, 0] for audio in scene(seed, 9 * RATE))
    noisy = noisy + np.float32(0.5 * seed) * scene(9, 9 * RATE)[0][:, 1]
    assert si_sdr_db(3 * noisy, clean) == pytest.approx(si_sdr(noisy, clean), abs=1e-4)
    # Only the resamplers differ, and at 10 kHz neither runs.
    for rate, tolerance in ((10_000, 1e-5), (RATE, 1e-2)):
        expected = [pystoi.stoi(clean, noisy, rate, extended) for extended in (False, True)]
        assert Intelligibility(clean, rate)(noisy) == pytest.approx(expected, abs=tolerance)


def test_undefined_scores_are_nan():
    noisy, clean = (audio[:, 0] for audio in scene(0))
    assert math.isnan(si_sdr_db(noisy, 0 * clean))
    for pair in ((noisy, 0 * clean), (noisy[:300], clean[:300]), (noisy[:6000], clean[:6000])):
        assert np.isnan(Intelligibility(pair[1], RATE)(pair[0])).all()


def test_cue_errors_are_the_changes_made():
    clean = scene(0)[1].T
    errors = CueErrors(clean, RATE)
    assert errors(clean * [[1], [0.5]]) == pytest.approx((6.0206, 0), abs=1e-3)
    assert errors(clean * [[2], [-2]]) == pytest.approx((0, 180), abs=1e-3)
    assert np.isnan(errors(0 * clean)).all()
    assert np.isnan(CueErrors(clean[:, :100], RATE)(clean[:, :100])).all()


def test_curves():
    curve = [(2, 1.0), (8, 3.0), (9, 2.0), (32, 5.0)]
    assert rate_for(curve, 2.0) == pytest.approx(4)
    assert rate_for(curve, 6.0) is None
    assert bd_rate(curve, [(12, 2.0), (48, 4.0)]) == pytest.approx(1 / 3 - 1)
    assert bd_rate(curve, [(12, 6.0), (48, 7.0)]) is None


def test_the_paired_interval_agrees_with_students():
    base, change = np.random.default_rng(0).normal([[5], [-0.5]], [[4], [0.3]], (2, 200))
    expected = stats.ttest_rel(base + change, base).confidence_interval()
    assert paired_interval(base + change, base) == pytest.approx(tuple(expected), abs=0.005)
