"""Open a set of images, such as faces, as one lazy array."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.arrays import as_array, whole_numbers
from cubefactor.io.blocks import BLOCK_BYTES, Reader
from cubefactor.io.catalog import Catalog, Variable
from cubefactor.io.containers import declared_calibration, declared_metadata
from cubefactor.io.description import IMAGES, Calibration, Description
from cubefactor.io.formats import inspect
from cubefactor.io.ingest import restored
from cubefactor.io.pictures import MAX_PICTURE_PIXELS, Collection, Pictures, resized, shape_of
from cubefactor.io.stored import Arranged, Box, Shape, folded, whole


def open_images(
    path: files.PathLike,
    *,
    variable: str | None = None,
    image_shape: Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    block_bytes: int = BLOCK_BYTES,
) -> xr.DataArray:
    """Open a folder, an archive or a matrix of images as float32 (image, y, x), scaled by the pixel type's range.

    `image_shape` is the (height, width) of the images in a matrix. `size` is a (height, width) to resize them all to.
    """
    url = files.locate(path)
    options = ImageOptions(variable, image_shape, size)
    return as_array(options.apply(inspect(url), url), url, options=options, block_bytes=block_bytes)


@dataclass(frozen=True)
class ImageOptions:
    variable: str | None = None
    image_shape: Sequence[int] | None = None
    size: Sequence[int] | None = None

    def apply(self, found: Description | Catalog | Collection, url: str) -> Description:
        size = _sides(self.size, "--size")
        if isinstance(found, Description):
            raise InputError(f"{files.shown(url)} is one raster. An image set is a folder, an archive or a matrix.")
        if isinstance(found, Collection):
            if self.variable is not None or self.image_shape is not None:
                option = "--image-shape" if self.variable is None else "--variable"
                raise InputError(f"{option} does not apply to the image files in {files.shown(url)}.")
            return _from_pictures(found.pictures(), size)
        with files.reading(url):
            source = restored(_from_array(found, self.variable, _sides(self.image_shape, "--image-shape")), found)
        if size is None or size == source.stored.shape[1:]:
            return source
        return replace(source, stored=_Resized(Reader.of(source), size), calibration=Calibration())


def _sides(sides: Sequence[int] | None, option: str) -> Shape | None:
    if sides is None:
        return None
    shape = whole_numbers(sides, option, ("height", "width"))
    if min(shape) < 1 or math.prod(shape) > MAX_PICTURE_PIXELS:
        raise InputError(f"{option} must be from 1 to {MAX_PICTURE_PIXELS:,} pixels, not {shape[0]} x {shape[1]}.")
    return shape


def _from_pictures(collection: Collection, size: Shape | None) -> Description:
    # Every local image is looked at now, so that a job does not fail halfway. Remote ones are checked as they are read.
    looked_at = collection.subset([0]) if files.is_remote(collection.url) else collection
    shapes = dict(looked_at.decoded(shape_of))
    usual = Counter(shapes[index] for index in sorted(shapes)).most_common(1)[0][0]
    pictures = Pictures(collection, size or usual, resize=size is not None)
    for index in sorted(shapes):
        pictures.check(collection.names[index], shapes[index])
    used = tuple(map(collection.url_of, collection.names)) if collection.kind == "folder" else (collection.url,)
    return Description(f"images in a {collection.kind}", used, pictures, IMAGES, names=collection.names)


def is_image_set(variable: Variable) -> bool:
    return variable.dims == IMAGES


def _from_array(catalog: Catalog, name: str | None, shape: Shape | None) -> Description:
    candidates = catalog.with_axes(3) + catalog.with_axes(2)
    fitting = [one for one in candidates if shape and (math.prod(shape) in one.shape or len(one.shape) == 3)]
    labelled = list(filter(is_image_set, catalog.variables.values()))
    variable = catalog.choose(name, labelled or fitting or candidates, "matrix of images")
    stored = _images_first(catalog, variable, shape)
    calibration = declared_calibration(variable)
    # Wider integers are NumPy's default, and no pixel type: their range would leave nothing of the values.
    if stored.dtype.kind in "iu" and stored.dtype.itemsize <= 2 and (calibration.gain == 1).all():
        calibration = replace(calibration, gain=np.array([1 / np.iinfo(stored.dtype).max]))
    labels = catalog.variables.get("image")
    names = labels.values().tolist() if labels and labels.shape == stored.shape[:1] else range(stored.shape[0])
    return Description(
        catalog.format,
        (catalog.url,),
        stored,
        IMAGES,
        calibration=calibration,
        names=tuple(map(str, names)),
        metadata=declared_metadata(catalog, variable),
    )


def _images_first(catalog: Catalog, variable: Variable, shape: Shape | None) -> Arranged:
    """MATLAB's habit is to count images along the last axis, and everyone else's along the first."""
    habit = -1 if catalog.column_major else 1
    what = f"{variable.path or 'The array'} in {files.shown(catalog.url)} is {' x '.join(map(str, variable.shape))}"
    if len(variable.shape) == 3:
        for order in [(0, 1, 2), (2, 0, 1)][::habit]:
            if shape in (None, (stack := Arranged(variable.stored, order)).shape[1:]):
                return stack
    elif shape is None:
        raise InputError(f"{what}. Give the height and width of its images with --image-shape.")
    elif len(variable.shape) == 2:
        for axis in [1, 0][::habit]:
            if variable.shape[axis] == math.prod(shape):
                return Arranged(folded(variable.stored, axis, shape, column_major=catalog.column_major), (2, 0, 1))
    raise InputError(f"{what}, which does not fit an --image-shape of {' x '.join(map(str, shape or ()))}.")


@dataclass(frozen=True)
class _Resized:
    reader: Reader
    size: Shape

    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> Shape:
        return self.reader.stored.shape[0], *self.size

    @property
    def grain(self) -> Shape:
        return self.reader.stored.grain[0], *self.size

    def read(self, box: Box) -> np.ndarray:
        images = self.reader((box[0], *whole(self.reader.stored.shape[1:])))
        return np.stack([resized(image, self.size) for image in images])[:, box[1], box[2]]
