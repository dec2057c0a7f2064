import pytest

from betahat.sources.streams import scan, source


@pytest.fixture(autouse=True)
def _stream_everything(monkeypatch):
    """Small data would be loaded, and these tests are about data that is not."""
    monkeypatch.setattr(source, "LOADED_CELLS", 0)
    monkeypatch.setattr(scan, "TINY_ROWS", 100)  # or no part would be read as a large one is


@pytest.fixture
def passes(monkeypatch):
    """The columns that each pass over a local stream read."""
    made = []
    for method in ("fold", "each"):
        original = getattr(scan.LocalScan, method)

        def counted(self, task, *others, original=original):
            read = set()
            made.append(read)

            def watched(run):
                for rows in run:
                    yield rows
                    read.update(rows.columns.made)

            return original(
                self, scan.Task(task.recipe, lambda run: task.work(watched(run))), *others
            )

        monkeypatch.setattr(scan.LocalScan, method, counted)
    return made
