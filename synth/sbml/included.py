"""The files that a model includes. The libraries open those themselves, so they are given copies."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.sax.saxutils import escape, unescape

from reach.errors import InputError

MAX_FILES = 1000

# Comments come first, so that a reference inside one is passed over.
_IN_SBML = re.compile(
    r"""<!--(?s:.*?)(?:-->|\Z)|<(?:\w+:)?externalModelDefinition\s[^<>]*?\bsource\s*=\s*"""
    r"""(?P<quote>["'])(?P<file>[^<>]*?)(?P=quote)"""
)
_IN_ANTIMONY = re.compile(r'\bimport\s+"(?P<file>[^"\n]*)"|"[^"\n]*"|(?://|#).*|/\*(?s:.*?)(?:\*/|\Z)')


def is_sbml(path: Path, text: str) -> bool:
    return text.lstrip().startswith("<") or path.suffix.lower() in (".xml", ".sbml")


def texts_of(main: Path, read: Callable[[Path], str]) -> dict[Path, str]:
    """The text of the model, and then those of all that it includes."""
    texts, waiting = {main: read(main)}, [main]
    while waiting:
        path = waiting.pop()
        for found in _pattern(path, texts[path]).finditer(texts[path]):
            if found["file"] is not None and (file := _file(found, path, main)) not in texts:
                if len(texts) > MAX_FILES:
                    raise InputError(f"The model includes over {MAX_FILES:,} files, which is the limit.")
                try:
                    texts[file] = read(file)
                except InputError as error:
                    raise InputError(f"In {found['file']}: {error}") from None
                waiting.append(file)
    return texts


@contextmanager
def copied(texts: Mapping[Path, str]) -> Iterator[str]:
    """The first text, which refers to copies of the others for as long as this lasts."""
    if len(texts) == 1:
        yield from texts.values()
        return
    with TemporaryDirectory() as folder:
        try:
            yield _written(texts, Path(folder))
        except InputError as error:
            raise InputError(re.sub(rf"{re.escape(Path(folder).as_posix())}/\d+_", "", str(error))) from None


def _written(texts: Mapping[Path, str], folder: Path) -> str:
    """Write the texts into a folder, each referring to the others there, and return the first."""
    main = next(iter(texts))
    places = {
        path: folder / f"{i}_{re.sub(r'[^A-Za-z0-9.]', '_', path.name)}" for i, path in enumerate(texts)
    }

    def redirected(path: Path, text: str) -> str:
        def reference(found: re.Match[str]) -> str:
            if found["file"] is None:
                return found[0]
            place = places[_file(found, path, main)].as_posix()
            head, tail = text[found.start() : found.start("file")], text[found.end("file") : found.end()]
            return head + (escape(place) if found.re is _IN_SBML else place) + tail

        return _pattern(path, text).sub(reference, text)

    copies = {path: redirected(path, text) for path, text in texts.items()}
    for path, text in copies.items():
        places[path].write_text(text + "\n", "utf-8")
    return copies[main]


def _pattern(path: Path, text: str) -> re.Pattern[str]:
    return _IN_SBML if is_sbml(path, text) else _IN_ANTIMONY


def _file(found: re.Match[str], holder: Path, main: Path) -> Path:
    """Beside the file that names it or else, as Antimony allows, beside the model."""
    written = unescape(found["file"]).removeprefix("file:") if found.re is _IN_SBML else found["file"]
    first, second = ((path.parent / written.replace("\\", "/")).resolve() for path in (holder, main))
    return second if found.re is _IN_ANTIMONY and not first.is_file() else first
