"""Fits from many threads, after fork, from a read-only install, and at the limits of size."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import betahat as bh

posix = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and resource limits")


def make(rows=300_000):
    random = np.random.default_rng(0)
    data = dict(zip("yxvz", random.normal(size=(4, rows))))
    data["x"] += data["z"]
    return data | {"a": random.integers(0, 5000, rows), "b": random.integers(0, 300, rows)}


def answers(data):
    fits = [
        bh.ols("y ~ x + v + z", data, "HC3"),
        bh.ols("y ~ x + v | a + b", data, bh.Cluster("a")),
        bh.iv("y ~ v | x ~ z", data, "HC1"),
        bh.quantile("y ~ x + v + z", data),
    ]
    return [(fit.coef.tolist(), fit.se.tolist()) for fit in fits]


def test_many_threads_at_once_get_the_same_digits():
    data = make()
    with threadpool_limits(2, "blas"):
        wanted, before = answers(data), threadpool_info()
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(answers, [data] * 6)) == [wanted] * 6
        assert threadpool_info() == before


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fits_too():
    data = make()
    wanted = answers(data)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(answers, [data, data]).get(timeout=120) == [wanted, wanted]


def python(code, **options):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0, done.stderr
    return done


@posix
def test_a_read_only_install_compiles_once(tmp_path):
    package = tmp_path / "site" / "betahat"
    shutil.copytree(Path(bh.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the place of each cache folder stops even root from writing there.
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    homeless = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    env = {**os.environ, **homeless, "PYTHONPATH": str(package.parent), "TMPDIR": str(tmp_path)}
    env.pop("NUMBA_CACHE_DIR", None)
    code = """
        import numpy as np, betahat as bh
        x = np.arange(1e6)
        print(bh.__file__, round(bh.ols("y ~ x", {"x": x, "y": 2 * x + x % 7}).coef["x"], 6))
    """
    first, second = python(code, env=env), python(code, env=env)
    assert first.stdout == second.stdout == f"{package / '__init__.py'} 2.0\n"
    assert "compiling" in first.stderr and second.stderr == ""


@posix
def test_limits_are_refused_before_memory_runs_out():
    done = python("""
        import resource
        import numpy as np, psutil, betahat as bh

        n = 1_000_000
        ids = np.arange(n)
        data = {"y": np.sin(ids), "x": np.cos(ids), "id": ids, "a": ids % 4000, "b": ids % 3001}
        wide = {"y": data["y"][:500], "X": np.random.default_rng(0).random((500, 100))}
        bh.ols("y ~ x * C(a % 2)", data)  # loads the libraries and starts the threads
        cap = psutil.Process().memory_info().vms + 2**30
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for attempt in [
            lambda: bh.ols("y ~ C(id)", data),
            lambda: bh.ols("y ~ C(a):C(b)", data),
            lambda: bh.ols("y ~ poly(x, 40):C(a)", data),
            lambda: bh.ols("y ~ .**9", {f"v{j}" if j else "y": ids for j in range(99)}),
            lambda: bh.ols("y ~ bs(x, df=10000)", data),
            lambda: bh.ols("y ~ X", {"y": ids[:3], "X": np.ones((3, 100_000))}),
            lambda: bh.ols("y ~ " + "x + " * n + "x", data),
            lambda: bh.ols("y ~ X", wide).diagnostics.white(),
            lambda: bh.ols("y ~ x", data).diagnostics.breusch_godfrey(n // 2),
            lambda: bh.ols("y ~ x", data, bh.Bootstrap(reps=10**12)),
            lambda: bh.ols("y ~ x", data).wild_bootstrap("x", cluster="a", reps=10**12),
        ]:
            try:
                print("answered", attempt())
            except bh.BetahatError as error:
                print("refused", error)
    """)
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["refused"] * 11
