import numpy as np
import pytest
from scipy import sparse

from gdlab.data.loading import load
from gdlab.data.readers import collection
from gdlab.data.spec import DataSpec


@pytest.fixture(autouse=True)
def no_real_downloads(monkeypatch):
    """An address that no client can open, unless a test sets up a server of its own."""
    monkeypatch.setattr(collection, "ADDRESS", "none:")
    monkeypatch.delenv("GDLAB_MIRROR", raising=False)


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")

    def write(content, name="table.csv"):
        path = folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(scope="session")
def read(write):
    return lambda content, **keys: load(DataSpec(path=write(content), **keys))


@pytest.fixture(scope="session")
def dense():
    return lambda X: X.toarray() if sparse.issparse(X) else np.asarray(X)
