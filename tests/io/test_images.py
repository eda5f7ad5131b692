import shutil
import zipfile

import fsspec
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from cubefactor.errors import InputError
from cubefactor.io import pictures
from cubefactor.io.images import open_images
from tests.io.samples import corrupt, counts, truncate, write_raster

NAMES = ["s2/1.pgm", "s2/2.PNG", "s2/10.tif", "s10/1.png"]


@pytest.fixture
def folder(tmp_path):
    for name, image in zip(NAMES, counts((4, 30, 20), "u1"), strict=True):
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    for stray in ("README", "s2/._1.pgm", "s2/.DS_Store"):
        (tmp_path / "set" / stray).write_text("not an image")
    return tmp_path / "set"


@pytest.mark.parametrize("form", ["folder", "url", "zip", "tar", "gztar"])
def test_folders_and_archives(folder, bucket, form):
    if form == "url":
        fsspec.filesystem("memory").put(f"{folder}/", bucket, recursive=True)
    path = {"folder": folder, "url": bucket}.get(form) or shutil.make_archive(folder.parent / "packed", form, folder)
    images = open_images(path, block_bytes=5000)
    assert (images.dims, images.data.numblocks) == (("image", "y", "x"), (2, 1, 1))
    assert images.image.values.tolist() == NAMES
    assert_array_equal(images, counts((4, 30, 20), "f4") / 255)


@pytest.mark.parametrize("suffix", ["pgm", "png", "tif"])
def test_sixteen_bits(tmp_path, suffix):
    Image.fromarray(image := counts((6, 7), "u2") * 541).save(tmp_path / f"a.{suffix}")
    assert_array_equal(open_images(tmp_path)[0], image.astype("f4") / 65535)


@pytest.mark.parametrize(("suffix", "driver"), [("png", "PNG"), ("tif", "GTiff")])
def test_colour_keeps_all_sixteen_bits(tmp_path, suffix, driver):
    options = {"photometric": "rgb"} if suffix == "tif" else {}
    write_raster(tmp_path / f"a.{suffix}", image := counts((6, 7, 3), "u2"), driver=driver, **options)
    assert_allclose(open_images(tmp_path)[0], image @ [0.299, 0.587, 0.114] / 65535, rtol=1e-5)


@pytest.mark.parametrize(("name", "mode"), [("a.ppm", "RGB"), ("a.png", "RGBA"), ("a.png", "P"), ("a.jpg", "RGB")])
def test_colour_becomes_grey(tmp_path, name, mode):
    Image.fromarray(counts((6, 7, 3), "u1")).convert(mode).save(tmp_path / name)
    with Image.open(tmp_path / name) as saved:
        assert_allclose(open_images(tmp_path)[0] * 255, np.asarray(saved.convert("L")), atol=0.51)


def test_pgm_with_comments_another_white_or_text(tmp_path):
    (tmp_path / "1.pgm").write_bytes(b"P5\n# a comment\n2 1\n100\n\x0a\x64\n")
    (tmp_path / "2.pgm").write_bytes(b"P2\r\n2 1\r\n255\r\n51 255\r\n")
    assert_allclose(open_images(tmp_path)[:, 0], [[0.1, 1], [0.2, 1]])


def test_mixed_sizes_need_a_size(folder):
    Image.new("L", (5, 5), 51).save(folder / "odd.png")
    with pytest.raises(InputError, match=r"odd\.png is 5 x 5.*--size"):
        open_images(folder)
    images = open_images(folder, size=(8, 6))
    assert images.shape == (5, 8, 6)
    assert_allclose(images.sel(image="odd.png"), 0.2)


@pytest.mark.parametrize(("name", "damage"), [*((name, truncate) for name in NAMES), (NAMES[1], corrupt)])
def test_a_damaged_image_is_named(folder, name, damage):
    damage(folder / name)
    with pytest.raises(InputError, match=name):
        open_images(folder).load()


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_a_truncated_archive_is_named(folder, form):
    truncate(path := folder.parent / shutil.make_archive(folder.parent / "packed", form, folder), 0.4)
    with pytest.raises(InputError, match="packed"):
        open_images(path).load()


def test_an_oversized_member_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PICTURE_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("big.pgm", bytes(2**21))
    with pytest.raises(InputError, match=r"big\.pgm.*limit"):
        open_images(tmp_path / "a.zip")


def test_matrices_and_stacks(tmp_path):
    images = counts((7, 3, 4), "u1")
    np.save(tmp_path / "rows.npy", images.reshape(7, 12))
    np.save(tmp_path / "stack.npy", images)
    scipy.io.savemat(tmp_path / "rows.mat", {"fea": images.reshape(7, 12, order="F"), "gnd": np.arange(7)})
    scipy.io.savemat(tmp_path / "stack.mat", {"faces": images.transpose(1, 2, 0)})
    for path in tmp_path.iterdir():
        assert_array_equal(open_images(path, image_shape=(3, 4), block_bytes=100), images.astype("f4") / 255)
    assert open_images(tmp_path / "stack.npy", size=(6, 8)).values.shape == (7, 6, 8)
    for shape in (None, (5, 5)):
        with pytest.raises(InputError, match="--image-shape"):
            open_images(tmp_path / "rows.npy", image_shape=shape)


def test_cbcl_is_the_same_in_every_form(data):
    cbcl = data / "faces/cbcl"
    expected = scipy.io.loadmat(cbcl / "CBCL_Face_new.mat")["X"].T.reshape(-1, 19, 19).swapaxes(1, 2) / np.float32(255)
    assert_array_equal(open_images(cbcl / "pgm"), expected)
    assert_array_equal(open_images(cbcl / "cbcl_faces.zip"), expected)
    assert_array_equal(open_images(cbcl / "CBCL_Face_new.mat", image_shape=(19, 19)), expected)


def test_orl(data):
    faces = open_images(data / "faces/orl")
    assert faces.shape == (400, 112, 92)
    assert faces.image.values[[1, 9, 10]].tolist() == ["s1/2.pgm", "s1/10.pgm", "s2/1.pgm"]
    with Image.open(data / "faces/orl/s40/10.pgm") as last:
        assert_allclose(faces[-1] * 255, np.asarray(last), atol=1e-4)


@pytest.mark.parametrize("name", ["s1_6.pgm", "s1_7.pgm"])
def test_faces_damaged_by_crlf_are_refused(data, tmp_path, name):
    shutil.copy(data / "faces/orl_crlf_damaged" / name, tmp_path)
    with pytest.raises(InputError, match=f"{name}.*CRLF"):
        open_images(tmp_path)
