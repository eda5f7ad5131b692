"""Real jobs' pages, as Chromium lays them out."""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from cubefactor.cli.main import cli

pytestmark = pytest.mark.integration

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
# A page runs no script of its own, and a window cannot be as narrow as a phone. So a frame around it does the asking.
FRAME = """<body style="margin:0">
<iframe src="{page}" style="width:{width}px;height:2000px;border:0"></iframe><pre></pre>
<script>onload = () => {{
  const page = frames[0].document, boxes = kind => [...page.querySelectorAll(kind)].map(e => e.getBoundingClientRect());
  document.querySelector("pre").textContent = JSON.stringify({{
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: page.images.length,
    broken: [...page.images].filter(image => !image.naturalWidth).length,
    plots: boxes(".plot > svg").map(box => Math.min(box.width, box.height)),
    outside: boxes("svg text").filter(box => box.left < 0 || box.right > {width}).length,
  }});
}}</script>"""


def run(*arguments, status=0):
    done = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output


@pytest.fixture(scope="module")
def pages(data, tmp_path_factory):
    folder, hysu = tmp_path_factory.mktemp("pages"), data / "unmixing" / "dlr_hysu"
    run("unmix", hysu / "Full.tif", "-k", 6, "--library", hysu / "DLR_HySU_SVC_ASCII.txt", "-o", folder / "cube")
    run("nbmf", data / "faces" / "cbcl" / "pgm", "-k", 6, "-o", folder / "faces")
    (folder / "broken.npy").write_text("not an array")
    run("nmf", hysu / "Full.tif", folder / "broken.npy", "-k", 3, "-o", folder / "batch", status=3)
    return folder


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize(
    ("page", "images", "plots"), [("cube/report.html", 10, 7), ("faces/report.html", 30, 5), ("batch/index.html", 1, 0)]
)
def test_a_page_shows_all_its_figures_within_the_window(pages, tmp_path, page, images, plots, width):
    frame = pages / "frame.html"
    frame.write_text(FRAME.format(page=page, width=width))
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "install Chromium"
    flags = ["--headless", *QUIET.split(), "--disable-sync", "--allow-file-access-from-files", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path}/profile", "--window-size=1300,2000", f"--screenshot={tmp_path}/page.png"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    done = subprocess.run([chromium, *flags, frame.as_uri()], capture_output=True, text=True, timeout=120, check=True)

    seen = json.loads(unescape(re.search("<pre>(.*?)</pre>", done.stdout)[1]))
    assert (seen["overflow"], seen["broken"], seen["outside"], seen["images"]) == (0, 0, 0, images)
    assert len(seen["plots"]) >= plots
    assert all(side > 100 for side in seen["plots"])
    with Image.open(tmp_path / "page.png") as screenshot:
        assert len(np.unique(np.asarray(screenshot.convert("L")))) > 100
