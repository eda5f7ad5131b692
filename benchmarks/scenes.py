"""Simulated scenes on disk, in the types that sensors deliver."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import cubefactor

_ENVI_TYPES = {"int16": 2, "float32": 4, "float64": 5}
FILL, SCALE = -9999, 10_000


class Scene(NamedTuple):
    name: str
    height: int
    width: int
    bands: int
    k: int
    dtype: str
    half_empty: bool = False
    seed: int = 1

    def __str__(self) -> str:
        return f"{self.name}: {self.height} x {self.width} x {self.bands} {self.dtype}, k = {self.k}"

    def write(self, folder: Path) -> Path:
        """Write NAME.hdr, NAME.img (by line) and the true spectra, NAME.csv. Past 1,024 rows, the rows repeat."""
        rows = min(self.height, 1024)
        cube, truth = cubefactor.simulate(
            height=rows, width=self.width, bands=self.bands, k=self.k, bad_bands=False, seed=self.seed
        )
        scale = SCALE if self.dtype == "int16" else 1
        lines = (cube.data.clip(0, None) * scale).astype(self.dtype).transpose(0, 2, 1).compute().copy()
        if self.half_empty:  # a swath that drifts across the grid, as a rectified flight line does
            drift = np.arange(self.width) - np.arange(rows)[:, None] * self.width // (2 * rows)
            lines.transpose(0, 2, 1)[(drift < 0) | (drift >= self.width // 2)] = FILL
        with (folder / f"{self.name}.img").open("wb") as file:
            for top in range(0, self.height, rows):
                lines[: self.height - top].tofile(file)
        wavelengths = cube.wavelength.values
        table = np.c_[wavelengths, truth.endmembers.values.T]
        names = ",".join(["wavelength_nm", *truth.name.values])
        np.savetxt(folder / f"{self.name}.csv", table, delimiter=",", header=names, comments="")
        (path := folder / f"{self.name}.hdr").write_text(
            f"ENVI\nsamples = {self.width}\nlines = {self.height}\nbands = {self.bands}\ninterleave = bil\n"
            f"data type = {_ENVI_TYPES[self.dtype]}\ndata ignore value = {FILL}\nreflectance scale factor = {scale}\n"
            f"wavelength = {{{', '.join(f'{value:.3f}' for value in wavelengths)}}}\n"
        )
        return path

    def read(self, folder: Path, top: int = 0, rows: int | None = None) -> np.ndarray:
        """A bare NumPy read and conversion of some rows, to (pixel, band) float32."""
        line = self.bands * self.width
        count, offset = line * min(rows or self.height, self.height - top), top * line * np.dtype(self.dtype).itemsize
        stored = np.fromfile(folder / f"{self.name}.img", self.dtype, count, offset=offset)
        pixels = stored.reshape(-1, self.bands, self.width).transpose(0, 2, 1).astype(np.float32, "C")
        if self.dtype == "int16":
            pixels *= np.float32(1 / SCALE)
        return pixels.reshape(-1, self.bands)

    def tops(self) -> range:
        """The first rows of blocks of about 8 MB, which is the quickest way through the file."""
        return range(0, self.height, max(2**21 // (self.width * self.bands), 1))

    def read_through(self, folder: Path) -> None:
        for top in self.tops():
            self.read(folder, top, self.tops().step)
