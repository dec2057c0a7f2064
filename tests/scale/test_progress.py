"""The progress bar, and Ctrl-C."""

import io
import signal
import threading
import time

import pytest
from scale.panels import fit, panel, write_parts

from betahat.sources import memory
from betahat.sources.opening import open_table
from betahat.sources.streams import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("screen", "seconds", "setting", "shown"),
    [
        (Terminal, 0, "", True),
        (Notebook, 0, "", True),
        (io.StringIO, 0, "", False),
        (Terminal, 600, "", False),
        (Terminal, 0, "0", False),
    ],
)
def test_the_bar_shows_only_for_long_work_that_is_watched(
    screen, seconds, setting, shown, tmp_path, monkeypatch, capsys
):
    files = write_parts(panel(), tmp_path)
    monkeypatch.setattr("sys.stderr", stream := screen())
    monkeypatch.setattr(progress, "QUIET_SECONDS", seconds)
    monkeypatch.setenv("BETAHAT_PROGRESS", setting)
    fit("clustered", files)
    assert ("betahat, pass 2" in stream.getvalue()) == shown
    assert not capsys.readouterr().out


def test_a_clock_runs_while_no_pass_does(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := Terminal())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.05)
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.01)
    deadline = time.monotonic() + 30
    with progress.Progress().clock("solving"):
        while not screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    assert "betahat, solving [00:" in screen.getvalue()


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_stops_the_threads_within_their_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "BLOCK_ROWS", 1)
    monkeypatch.setenv("BETAHAT_THREADS", "2")
    source = open_table(write_parts(panel(), tmp_path, (300,)), ()).select(["y"])
    seen = []

    def summarise(rows):
        seen.append(rows.start)
        if rows.start == 310:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01)
        return 0

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            source.reduce(summarise)
    finally:
        signal.signal(signal.SIGINT, previous)
    count = len(seen)
    time.sleep(0.05)
    assert len(seen) == count < 150
