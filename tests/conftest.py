import gc
import signal

import matplotlib
import pytest

import jaxtd as td

matplotlib.use("agg")


def pytest_sessionstart():
    # A shell's background job ignores Ctrl-C, and the tests that press it would wait for ever.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    # JAX keeps every traced program, and to search them for cycles so often slows the suite.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def maze():
    return td.models.maze()


@pytest.fixture(scope="session")
def cliff():
    return td.models.cliff_walking()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
