import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from gdlab.system.cores import cores

# A study asks for these unless JAX has started, which would depend on the order of the tests.
if jax.config.jax_num_cpu_devices < 0:
    jax.config.update("jax_num_cpu_devices", cores())

settings.register_profile("gdlab", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("gdlab")


@pytest.fixture
def public_data():
    """Looks a public data file up in $GDLAB_DATA, and skips the test where it is not there."""

    def find(name):
        folder = os.environ.get("GDLAB_DATA")
        if not folder or not (Path(folder) / name).exists():
            pytest.skip(f"needs {name} in the folder that GDLAB_DATA names")
        return Path(folder) / name

    return find


@pytest.fixture
def float64():
    """For tests of `train`, which follows its caller's precision."""
    with jax.enable_x64(True):
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    met = set()
    for item in items:
        if item.get_closest_marker("slow_after_first"):
            if item.function in met:
                item.add_marker(pytest.mark.slow)
            met.add(item.function)
