import numpy as np
import pytest

from latentlink.codec.klt import Klt


@pytest.mark.parametrize("features", [20, 5000])
def test_a_low_rank_signal_is_recovered_at_any_width(features):
    generator = np.random.default_rng(0)
    directions = np.linalg.qr(generator.normal(size=(features, 3)))[0]
    frames = np.float32(7 + generator.normal(0, [8, 4, 1], (400, 3)) @ directions.T)
    klt = Klt.fit(frames)
    assert np.sqrt(klt.variances[:4]) == pytest.approx([8, 4, 1, 0], rel=0.1, abs=1e-3)
    np.testing.assert_allclose(klt.synthesise(klt.analyse(frames, 3)), frames, atol=1e-4)
