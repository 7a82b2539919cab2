"""The tick's exponential, against NumPy's in float64."""

import jax
import numpy as np

from jaxtd.core.exponential import exponential


def test_it_is_as_exact_as_its_argument():
    random = np.random.default_rng(0)
    rate = np.float32(10 ** random.uniform(-6, 6, 10**5))
    x = np.float32(random.uniform(-87, 88, 10**5) * 10 ** random.uniform(-4, 0, 10**5) / rate)
    power = rate.astype(float) * x
    error = np.abs(exponential(rate, x) / np.exp(power).astype("f4") - 1)
    # A float32 product is off by 2**-24 of itself, and so then is any exponent.
    assert (error <= 2.0**-23 * (2 + 1.5 * np.abs(power))).all()


def test_its_limits_are_exact():
    x = np.float32([0, -np.inf, -1e30, -89, 89, 1e30, np.inf, np.nan])
    np.testing.assert_array_equal(exponential(1, x), [1, 0, 0, 0, *[np.inf] * 3, np.nan])


def test_a_decay_never_exceeds_its_start():
    assert exponential(-1, np.geomspace(1e-12, 1, 10**5, dtype="f4")).max() == 1


def test_float64_keeps_its_digits():
    x = np.linspace(-500, 500, 101)
    with jax.enable_x64():
        np.testing.assert_allclose(exponential(0.5, x), np.exp(0.5 * x), rtol=1e-15)
