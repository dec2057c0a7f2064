import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def panel():
    random, n = np.random.default_rng(3), 400
    frame = pd.DataFrame(random.normal(size=(n, 4)), columns=["x", "z", "u", "v"])
    frame = frame.assign(
        firm=random.integers(0, 30, n),
        year=random.integers(2000, 2006, n),
        region=random.choice(["West", "East", "North"], n),
        w=random.uniform(0.5, 2, n),
        f=random.integers(1, 4, n),
        z=frame.z + 0.5 * frame.x + 1000,
    )
    frame["y"] = frame.x + 0.3 * frame.z + frame.firm / 10 + frame.u * (1 + frame.x.abs())
    frame["y2"] = 0.1 * frame.x + frame.u + frame.v
    return frame.set_index(pd.Index(np.arange(n)[::-1] * 2))
