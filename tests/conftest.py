import json
from pathlib import Path

import pandas as pd
import pytest
import scipy.linalg  # noqa: F401 (loads the second BLAS, so that the limit reaches it)
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

settings.register_profile(
    "betahat",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("betahat")


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """BLAS threads spin while they wait, which makes small problems crawl on a busy machine."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture
def wage1_path():
    return Path(__file__).parent.parent / "examples" / "wage1.csv"


@pytest.fixture
def wage1(wage1_path):
    return pd.read_csv(wage1_path, dtype=str).map(json.loads)
