import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deepbelief.columns.targets import TargetScale


@given(st.lists(st.floats(-1e12, 1e12), min_size=2, max_size=200))
def test_target_scaling_is_invertible(values):
    targets = np.array(values)[:, None]
    scale = TargetScale.learn(targets)
    np.testing.assert_allclose(scale.decode(scale.encode(targets)), targets, atol=1e-9 * (np.abs(targets).max() + 1))
