import pytest

from betahat.sources.files import File, lines, open_file


@pytest.fixture
def read(tmp_path):
    """Write a file, and read some of its columns back as lists."""

    def read(content, columns=("y", "x"), identifiers=(), name="data.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_file(File(path, **options), columns).read(columns, identifiers).to_pydict()

    return read


@pytest.fixture
def small_stretches(monkeypatch):
    """Make a file of a few thousand rows behave as a large one does."""
    monkeypatch.setattr(lines, "STRETCH_BYTES", 4096)
    monkeypatch.setattr(lines, "_ENCODING_BYTES", 4096)
