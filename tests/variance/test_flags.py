"""Every vcov from `betahat fit`."""

import json

import pytest
from variance.brute import panel

import betahat as bh
from betahat.cli.main import main


@pytest.fixture(scope="module")
def data():
    return panel(0).assign(t=lambda d: 2 * d.groupby("g").cumcount())


@pytest.fixture
def run(data, tmp_path, capsys):
    def run(flags):
        data.to_parquet(path := tmp_path / "panel.parquet")
        status = main(["fit", "y ~ x", str(path), "--format", "json", *flags.split()])
        return status, capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("flags", "vcov"),
    [
        ("--vcov hc2", "HC2"),
        ("--cluster g", bh.Cluster("g")),
        ("--cluster g --vcov cr2", bh.Cluster("g", kind="CR2")),
        ("--cluster g --cluster mover", bh.Cluster("g", "mover")),
        ("--cluster g,mover --vcov CR0", bh.Cluster("g", "mover", kind="CR0")),
        ("--vcov NeweyWest --time t --panel g --lag 3 --step 1", bh.NeweyWest("t", "g", 3, 1)),
        ("--vcov dk --time t --lag 0", bh.DriscollKraay("t", 0)),
        (
            "--vcov conley --lat z1 --lon z2 --cutoff-km 50 --kernel bartlett",
            bh.Conley("z1", "z2", 50, "bartlett"),
        ),
        ("--vcov bootstrap --cluster g --reps 50 --seed 0", bh.Bootstrap(50, "g", 0)),
    ],
)
def test_flags_give_the_same_errors(flags, vcov, data, run):
    status, output = run(flags)
    assert status == 0
    found = [term["se"] for term in json.loads(output.out)["terms"]]
    assert found == pytest.approx(bh.ols("y ~ x", data, vcov).se.tolist(), rel=1e-12)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--lag 3", "--lag needs --vcov newey-west or driscoll-kraay"),
        ("--vcov HC1 --cluster g", "--cluster does not go with HC1"),
        ("--cluster g --seed 1", "--seed does not go with CR1"),
        ("--vcov driscoll-kraay --time t --panel g", "--panel does not go"),
        ("--vcov CR2", "needs --cluster"),
        ("--vcov conley --lat z1", "needs --lon and --cutoff-km"),
        ("--vcov bootstrap --cluster g,year", "one --cluster"),
        ("--vcov sandwich", "'sandwich' is not known"),
    ],
)
def test_flags_that_do_not_go_together(flags, words, run):
    status, output = run(flags)
    assert (status, output.out) == (2, "")
    assert words in output.err
