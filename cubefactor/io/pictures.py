"""Picture files in a folder or an archive, decoded to grey values from 0 to 1."""

import io
import math
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.stored import Box, Shape, extent

PLAIN_SUFFIXES = (".pgm", ".ppm", ".pnm", ".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")
SUFFIXES = (*PLAIN_SUFFIXES, ".tif", ".tiff")  # a TIFF may be a cube as well

MAX_MEMBERS = 2_000_000
MAX_PICTURE_BYTES = 512 * 2**20
MAX_PICTURE_PIXELS = 2**26
MAX_EXPANSION = 2000  # times an archive's own size, once it unpacks to more than a picture may

_GAP = rb"(?:\s|#[^\n\r]*[\n\r])+"
_BINARY_PNM = re.compile(rb"P([56])%b(\d{1,9})%b(\d{1,9})%b(\d{1,5})(\s)" % (_GAP, _GAP, _GAP))
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_TAR_PASSES = 8  # a compressed tar is unpacked from its start for every block, so it gets no more blocks than this


@dataclass(frozen=True)
class Collection:
    """The files in a folder, zip or tar, by their names in it."""

    url: str
    kind: str
    names: tuple[str, ...]
    spans: tuple[tuple[int, int], ...] = ()  # in a tar, where each one starts and its length

    def decoded[T](self, decode: Callable[[bytes], T]) -> Iterator[tuple[int, T]]:
        """The position of every file, and what `decode` makes of its bytes."""
        for index, content in self._contents():
            try:
                yield index, decode(content)
            except Exception as error:
                raise files.unreadable(self.label(self.names[index]), error) from error

    def url_of(self, name: str) -> str:
        if self.kind == "folder":
            return files.child(self.url, name)
        return f"{self.kind}://{name}::{self.url if files.is_remote(self.url) else f'file://{self.url}'}"

    def label(self, name: str) -> str:
        return files.shown(self.url_of(name)) if self.kind == "folder" else f"{name} in {files.shown(self.url)}"

    def subset(self, indices: Sequence[int]) -> Collection:
        spans = tuple(self.spans[index] for index in indices) if self.spans else ()
        return replace(self, names=tuple(self.names[index] for index in indices), spans=spans)

    def pictures(self) -> Collection:
        found = [(files.natural_order(name), index) for index, name in enumerate(self.names) if _is_picture(name)]
        if not found:
            raise InputError(f"{files.shown(self.url)} holds no images ({', '.join(SUFFIXES)}).")
        return self.subset([index for _, index in sorted(found)])

    def _contents(self) -> Iterator[tuple[int, bytes]]:
        """In the order that is quickest to read."""
        if self.kind == "zip":
            with files.reading(self.url), files.open_binary(self.url) as file, zipfile.ZipFile(file) as archive:
                yield from enumerate(map(archive.read, self.names))
        elif self.kind == "tar":
            with files.reading(self.url), files.open_binary(self.url) as file, tarfile.open(fileobj=file) as tar:
                stream: Any = tar.fileobj
                for (start, length), index in sorted((span, index) for index, span in enumerate(self.spans)):
                    stream.seek(start)
                    yield index, stream.read(length)
        elif files.is_remote(self.url):
            store, path = files.filesystem(self.url)
            paths = [f"{path}/{name}" for name in self.names]
            with files.reading(self.url):
                yield from enumerate(store.cat_ranges(paths, None, None, on_error="raise"))
        else:
            yield from enumerate(_local_bytes(f"{self.url}/{name}") for name in self.names)


def _local_bytes(path: str) -> bytes:
    try:  # and not `files.reading`, which would cost as much as a small image does
        with io.FileIO(path) as file:
            _check_length(length := os.fstat(file.fileno()).st_size, path)
            return file.read(length)
    except OSError as error:
        raise files.unreadable(path, error) from error


def _is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not files.is_hidden(name)


def _check_length(length: int, label: str) -> None:
    if length > MAX_PICTURE_BYTES:
        raise InputError(f"{label} has {length:,} bytes. The limit for one image is {MAX_PICTURE_BYTES >> 20} MiB.")


def collect(url: str) -> Collection:
    if files.is_folder(url):
        return Collection(url, "folder", tuple(files.contents(url)))
    names, spans, total = [], [], 0
    kind = "zip" if files.suffix_of(url) == ".zip" else "tar"
    most = max(MAX_PICTURE_BYTES, MAX_EXPANSION * files.size_of(url))
    for name, start, length in _members(url, kind):
        names.append(name)
        spans.append((start, length))
        total += length
        if _is_picture(name) and "SPECTRAL_IMAGE" not in name:
            _check_length(length, f"{name} in {files.shown(url)}")
        if len(names) > MAX_MEMBERS or total > most:
            raise InputError(
                f"{files.shown(url)} is past the limits for an archive: {MAX_MEMBERS:,} files, and "
                f"{MAX_EXPANSION:,} times its own size when unpacked."
            )
    return Collection(url, kind, tuple(names), tuple(spans) if kind == "tar" else ())


def _members(url: str, kind: str) -> Iterator[tuple[str, int, int]]:
    with files.open_binary(url) as file:
        if kind == "zip":
            with zipfile.ZipFile(file) as archive:
                yield from ((item.filename, 0, item.file_size) for item in archive.infolist() if not item.is_dir())
            return
        with tarfile.open(fileobj=file) as tar:
            yield from ((item.name.removeprefix("./"), item.offset_data, item.size) for item in tar if item.isfile())
            stream: Any = tar.fileobj
            stream.seek(tar.offset)  # tarfile takes a cut between two members for the end
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it is truncated or damaged")
            stream.read(2**20)  # to the checksum of a compressed one


def _binary_pnm(content: bytes) -> tuple[np.ndarray, int] | None:
    """The pixels and their white. Pillow is far slower at these, and does not mind a file of the wrong length."""
    if not (header := _BINARY_PNM.match(content)):
        return None
    width, height, white = int(header[2]), int(header[3]), int(header[4])
    shape = (height, width) if header[1] == b"5" else (height, width, 3)
    dtype = np.dtype(">u2" if white > 255 else "u1")
    end = header.end() + math.prod(shape) * dtype.itemsize
    if not (height and width and 0 < white < 2**16):
        raise ValueError("its header is damaged")
    if len(content) < end:
        raise ValueError(f"it is truncated: it has {len(content):,} bytes, and its header describes {end:,}")
    if len(content) > end and (header[5] == b"\r" or content[end:].strip()):
        cause = ", as after a conversion of its line endings to CRLF" if header[5] == b"\r" else ""
        raise ValueError(f"it is damaged: it has {len(content):,} bytes and its header describes {end:,}{cause}")
    return np.frombuffer(content, dtype, math.prod(shape), header.end()).reshape(shape), white


def _pillow(content: bytes) -> Any:
    from PIL import Image, UnidentifiedImageError

    try:
        picture = Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "PPM", "TIFF", "BMP", "GIF", "WEBP"))
    except UnidentifiedImageError:
        raise ValueError("it is damaged, or not an image with one, three or four channels") from None
    if picture.width * picture.height > MAX_PICTURE_PIXELS:
        raise ValueError(f"it claims {picture.height} x {picture.width} pixels; the limit is {MAX_PICTURE_PIXELS:,}")
    if picture.format == "TIFF" and picture.is_animated:  # type: ignore[attr-defined]
        raise ValueError("it has several pages, and each image of a set needs a file of its own")
    return picture


def shape_of(content: bytes) -> Shape:
    if pnm := _binary_pnm(content):
        return pnm[0].shape[:2]
    picture = _pillow(content)
    is_on_its_side = picture.format == "JPEG" and picture.getexif().get(0x0112, 1) > 4
    return picture.size if is_on_its_side else picture.size[::-1]


def grey_values(content: bytes) -> np.ndarray:
    pixels, white = _binary_pnm(content) or _decoded(content)
    values = np.divide(pixels, white, dtype=np.float32)
    if values.ndim == 2:
        return values
    # Written from green, so that a grey picture saved as colour keeps its exact values.
    return values[..., 1] + (values[..., :3] - values[..., 1:2]) @ _LUMA


def _decoded(content: bytes) -> tuple[np.ndarray, int]:
    from PIL import ImageOps

    picture = _pillow(content)
    if picture.format == "PNG":
        picture.verify()  # decoding alone skips the checksums
        picture = _pillow(content)
    elif picture.format == "JPEG":
        ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode in ("RGB", "RGBA") and picture.tile and ";16" in str(picture.tile[0].args):
        from cubefactor.io.geotiff import decode  # Pillow would keep only 8 of the 16 bits

        return np.squeeze(decode(content)[..., : 1 if "LA;" in str(picture.tile[0].args) else 3]), 65535
    if picture.mode == "F":
        return np.asarray(picture), 1
    if picture.mode.startswith("I"):
        bits = picture.tag_v2[258][0] if picture.format == "TIFF" else 16
        is_signed = picture.format == "TIFF" and picture.tag_v2.get(339, (1,))[0] == 2
        return np.asarray(picture), 2 ** (bits - is_signed) - 1
    if picture.mode == "P":
        picture = picture.convert("RGBA")
    return np.asarray(picture if picture.mode in ("L", "RGB", "RGBA") else picture.convert("RGB")), 255


def resized(values: np.ndarray, shape: Shape) -> np.ndarray:
    if values.shape == shape:
        return values
    from PIL import Image

    return np.asarray(Image.fromarray(values).resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


@dataclass(frozen=True)
class Pictures:
    """A collection as an (image, y, x) array."""

    collection: Collection
    size: Shape
    resize: bool

    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> Shape:
        return len(self.collection.names), *self.size

    @property
    def grain(self) -> Shape:
        is_stream = self.collection.kind == "tar" and files.suffix_of(self.collection.url) != ".tar"
        return math.ceil(self.shape[0] / _TAR_PASSES) if is_stream else 1, *self.size

    def check(self, name: str, shape: Shape) -> None:
        if not self.resize and shape != self.size:
            raise InputError(
                f"{self.collection.label(name)} is {shape[0]} x {shape[1]} pixels, and the other images are "
                f"{self.size[0]} x {self.size[1]}. Give --size to bring them all to one size."
            )

    def read(self, box: Box) -> np.ndarray:
        part = self.collection.subset(range(box[0].start, box[0].stop))
        values = np.empty((extent(box)[0], *self.size), np.float32)
        for index, grey in part.decoded(grey_values):
            self.check(part.names[index], grey.shape)
            values[index] = resized(grey, self.size)
        return values[:, box[1], box[2]]
