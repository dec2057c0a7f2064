"""Writing an output file whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from betahat.errors import OptionError, listing

PICTURES = (".svg", ".png", ".pdf")


def ending_of(path: object, endings: Collection[str], what: str) -> str:
    """The extension of a file that can be written, in lower case. It must be one of `endings`."""
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    ending = Path(name).suffix.lower() if isinstance(name, str) and "\0" not in name else ""
    if ending not in endings:
        raise OptionError(
            f"{what} cannot be saved as {name or path!r:.200}. Give a path that ends in one of "
            f"{listing(endings, len(endings))}."
        )
    if not os.path.isdir(folder := Path(os.path.expanduser(str(name))).parent):
        raise OptionError(f"Cannot write {name!r}: there is no folder {str(folder)!r}.")
    return ending


def write_atomically(path: str | os.PathLike[str], content: bytes | str) -> None:
    """Write `content`, text as UTF-8, beside `path` and then move it there."""
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only if the block ends without an error."""
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        if target.exists() and not target.is_file():
            raise OSError(0, "it is not a regular file")
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        draft.replace(target)
    except OSError as error:
        raise OptionError(
            f"Cannot write {os.fspath(path)!r}: {error.strerror or error}. Choose another path."
        ) from None
    finally:
        with suppress(OSError):
            draft.unlink()
