"""index.html: the scenes of a batch, each with its thumbnail and status."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from cubefactor.report.markup import fill


def render_index(rows: Sequence[Mapping[str, Any]]) -> str:
    """A row has scene (its folder), input, status, seconds, error, message, has_report and thumbnail (a PNG)."""
    return fill(
        "index.html",
        rows=[(row, f"{quote(os.fsencode(row['scene']))}/report.html") for row in rows],
        counts=Counter(row["status"] for row in rows),
    )
