"""Local paths and fsspec URLs, behind one set of functions. A location is always an absolute path or a URL."""

import hashlib
import os
import posixpath
import re
import stat
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import fsspec

from cubefactor.errors import CubefactorError, InputError

type PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 256 * 2**20
_COARSEST_TIMESTAMP = 2  # seconds

_REQUESTS = 32
_CHEAPER_THAN_A_REQUEST = 2**17  # bytes


def locate(path: PathLike) -> str:
    """The form of `path` that means the same in every working directory."""
    text = os.fspath(path).removeprefix("file://")
    if not text:
        raise InputError("The path is empty.")
    return text.rstrip("/") if is_remote(text) else os.path.abspath(Path(text).expanduser())  # noqa: PTH100


def is_remote(url: str) -> bool:
    return "://" in url


def filesystem(url: str) -> tuple[Any, str]:
    return fsspec.core.url_to_fs(url) if is_remote(url) else (fsspec.filesystem("file"), url)


def shown(url: str) -> str:
    """`url` without the password or the signature that it may hold."""
    return re.sub(r"(?<=://)[^/@\s]*@|\?[^\s'\"]*", "", url) if is_remote(url) else url


def _split(url: str) -> tuple[str, str]:
    """The path, and what follows it: a query, or the archive that it lies in."""
    end = re.search(r"::(?=\w+://)|\?", url) if is_remote(url) else None
    return (url[: end.start()], url[end.start() :]) if end else (url, "")


def name_of(url: str) -> str:
    return posixpath.basename(_split(url)[0].replace(os.sep, "/"))


def suffix_of(url: str) -> str:
    return posixpath.splitext(name_of(url))[1].lower()


def stem_of(url: str) -> str:
    return posixpath.splitext(name_of(url))[0]


def sibling(url: str, name: str) -> str:
    path, rest = _split(url)
    return path.removesuffix(name_of(url)) + name + rest


def child(url: str, name: str) -> str:
    path, rest = _split(url)
    return f"{path}/{name}{rest}"


def unreadable(url: str, error: Exception) -> CubefactorError:
    cause = shown(str(error.__cause__ or error)) or type(error).__name__
    if isinstance(error, ConnectionError | TimeoutError):
        return CubefactorError(f"Cannot reach {shown(url)}: {cause}")
    if isinstance(error, FileNotFoundError):
        return InputError(f"{shown(url)} does not exist.")
    return InputError(f"Cannot read {shown(url)}: {cause}")


@contextmanager
def reading(url: str) -> Iterator[None]:
    """Name the file in whatever a format's library raises about it."""
    try:
        yield
    except CubefactorError, MemoryError:
        raise
    except Exception as error:
        raise unreadable(url, error) from error


@contextmanager
def open_binary(url: str) -> Iterator[IO[bytes]]:
    store, path = filesystem(url)  # held until the end, since an archive closes when its filesystem is dropped
    with (
        store.open(path, "rb", block_size=2**20, cache_type="blockcache")
        if is_remote(url)
        else Path(url).open("rb") as file
    ):
        yield file


def remote_ranges(url: str, starts: Sequence[int], length: int) -> Iterator[bytes]:
    """`length` bytes from each of the ascending `starts`, a few requests at a time."""
    store, path = filesystem(url)
    for first in range(0, len(starts), _REQUESTS):
        batch = starts[first : first + _REQUESTS]
        span = batch[-1] + length - batch[0]
        is_dense = span <= len(batch) * (length + _CHEAPER_THAN_A_REQUEST)
        origins, size = (batch[:1], span) if is_dense else (batch, length)
        parts = store.cat_ranges([path] * len(origins), origins, [origin + size for origin in origins])
        for part in parts:
            if isinstance(part, Exception):
                raise part
            if len(part) != size:
                raise EOFError("it is truncated, or its server does not serve byte ranges")
        yield from (parts[0][start - batch[0] : start - batch[0] + length] for start in batch) if is_dense else parts


def head(url: str, size: int) -> bytes:
    with reading(url), open_binary(url) as file:
        return file.read(size)


def size_of(url: str) -> int:
    with reading(url):
        store, path = filesystem(url)
        return int(store.size(path))


def is_file(url: str) -> bool:
    with reading(url):
        store, path = filesystem(url)
        return bool(store.isfile(path))


def is_folder(url: str) -> bool:
    with reading(url):
        store, path = filesystem(url)
        # A web server gives a page for a file and for a folder alike; only a Zarr store is read as a folder there.
        return suffix_of(url) == ".zarr" if url.startswith(("http://", "https://")) else bool(store.isdir(path))


def existing(url: str, names: Iterable[str]) -> list[str]:
    """Those of `names` that lie beside `url`, in the order given and whatever their letter case."""
    if is_remote(url):  # not every server lists its folders
        stems = map(posixpath.splitext, names)
        spellings = dict.fromkeys(stem + case(suffix) for stem, suffix in stems for case in (str, str.upper))
        return [sibling(url, name) for name in spellings if is_file(sibling(url, name))]
    folder = Path(url).parent
    modified = folder.stat().st_mtime
    is_settled = time.time() - modified > _COARSEST_TIMESTAMP  # or another change could leave the same time
    present = _names_by_lower_case(folder, modified if is_settled else time.perf_counter())
    found: list[str] = []
    for name in dict.fromkeys(names):
        found += [name] if os.path.lexists(folder / name) else present.get(name.lower(), [])
    return [sibling(url, name) for name in dict.fromkeys(found) if is_file(sibling(url, name))]


@lru_cache(maxsize=8)
def _names_by_lower_case(folder: Path, _version: float) -> dict[str, list[str]]:
    """Kept, or a batch would list its folder again for every scene in it."""
    names = defaultdict(list)
    for name in sorted(entry.name for entry in folder.iterdir()):
        names[name.lower()].append(name)
    return names


def contents(url: str) -> list[str]:
    """The files below a folder, by their relative names."""
    if not is_remote(url):
        start, seen, found = len(url.rstrip(os.sep)) + 1, set(), []
        for folder, folders, names in os.walk(url, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:  # a link back to a folder above
                folders.clear()
                continue
            seen.add(real)
            folders.sort()
            found += [f"{folder}/{name}"[start:] for name in names]
        return found
    with reading(url):
        store, path = filesystem(url)
        store.invalidate_cache()
        return [name.removeprefix(path).lstrip("/") for name in store.find(path)]


def is_hidden(name: str) -> bool:
    return any(part != "." and part.startswith((".", "__MACOSX")) for part in name.split("/"))


def natural_order(name: str) -> list[Any]:
    """A sort key that puts 2 before 10."""
    parts = re.split("([0-9]+)", name.lower())
    return [[int(part) if index % 2 else part for index, part in enumerate(parts)], name]


def read_text(url: str, *, limit: int = MAX_TEXT_BYTES) -> str:
    if size_of(url) > limit:
        raise InputError(f"{shown(url)} is larger than the limit of {limit >> 20} MiB for a text file of its kind.")
    return re.sub(r"\r\n?", "\n", head(url, -1).decode("utf-8-sig", errors="replace"))


def stamp(urls: Sequence[str]) -> str:
    """A digest of the names, sizes and modification times of files, and of everything below folders."""
    digest = hashlib.sha256()
    for fact in _remote_facts([url for url in urls if is_remote(url)]):
        digest.update(repr(fact).encode())
    for url in urls:
        if not is_remote(url):
            digest.update(repr(list(_local_facts(url))).encode())
    return digest.hexdigest()[:32]


def _local_facts(path: str) -> Iterator[tuple[Any, ...]]:
    try:
        status = os.stat(path)  # noqa: PTH116 (making a Path costs more than the call)
    except OSError as error:
        raise unreadable(path, error) from error
    if stat.S_ISDIR(status.st_mode):
        for name in sorted(contents(path)):
            yield from _local_facts(f"{path}/{name}")
    else:
        yield path, status.st_size, status.st_mtime_ns


def _remote_facts(urls: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    listed: dict[str, Any] = {}
    for url in urls:
        with reading(url):
            store, path = filesystem(url)
            if path not in listed:
                store.invalidate_cache()
                if len(urls) > 16:  # a set of images: one listing is far cheaper than a request for each
                    listed |= store.find(posixpath.dirname(path), detail=True)
            if path in listed:
                entries = {path: listed[path]}
            else:
                entries = store.find(path, detail=True) if is_folder(url) else {path: store.info(path)}
        for name, entry in sorted(entries.items()):
            marks = ("size", "ETag", "etag", "mtime", "LastModified", "Last-Modified", "created", "CRC")
            yield shown(url), shown(name), [str(entry.get(mark)) for mark in marks]


@contextmanager
def writing_errors(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CubefactorError(f"Cannot write {shown(url)}: {shown(str(error.__cause__ or error))}") from error


def write_all(folder: str, contents: Mapping[str, bytes]) -> None:
    """Write files by their names below `folder`. An object store takes them side by side."""
    store, path = filesystem(folder)
    for parent in {posixpath.dirname(f"{path}/{name}") for name in contents}:
        store.makedirs(parent, exist_ok=True)
    store.pipe({f"{path}/{name}": content for name, content in contents.items()})


@contextmanager
def writing(url: str) -> Iterator[Path]:
    """A local path to write to. It becomes `url` only if the block ends well, so no half-written file appears."""
    beside = None if is_remote(url) else Path(url).parent
    with writing_errors(url):
        if beside:
            beside.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".cubefactor-", dir=beside) as folder:
            draft = Path(folder, name_of(url))
            yield draft
            if beside:
                draft.replace(url)
            else:
                store, path = filesystem(url)
                store.put_file(str(draft), path)
