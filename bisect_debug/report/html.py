"""A report as one page that works offline."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jinja2

from ..records import Layer, Report
from . import charts, rows, words
from .pictures import Picture

# Together these keep a page under 5 MB.
MAX_DRAWN, MAX_GROUPS, MAX_NAME, TABLE_BYTES, ROW_BYTES = 8, 40, 160, 3_400_000, 190


def _text(value: object) -> object:
    return words.inert(value) if type(value) is str else "" if value is None else value


def _tail(text: str, length: int = MAX_NAME) -> str:
    """Exporters put what tells names apart at the end."""
    return text if len(text) <= length else "…" + text[1 - length :]


def render(template: str, **facts: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or ""),
        autoescape=True,
        finalize=_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["tail"] = _tail
    return pages.get_template(template).render(words=words, charts=charts, rows=rows, **facts)


def report_page(report: Report, pictures: Sequence[Picture] = ()) -> str:
    drawn = {id(finding): picture for finding, picture in zip(report.findings, pictures, strict=False)}
    groups = [
        (group, drawn.get(id(group[0])) if number < MAX_DRAWN else None)
        for number, group in enumerate(words.grouped(report.findings)[:MAX_GROUPS])
    ]
    faults = [position for picture in pictures for position in picture.positions]
    return render("report.html", report=report, groups=groups, faults=faults, layers=_fitting(report.layers))


def _fitting(layers: Sequence[Layer]) -> list[Layer]:
    """All rows if they fit; else those that add most error."""
    kept, size = [], 0
    for layer in sorted(
        layers, key=lambda layer: -math.inf if layer.added_error is None else layer.added_error, reverse=True
    ):
        texts = "".join(_tail(text) for text in (layer.tensor, layer.op_type, layer.type, layer.status))
        size += ROW_BYTES + len(str(jinja2.filters.do_forceescape(words.inert(texts))).encode())
        if size > TABLE_BYTES:
            break
        kept.append(layer)
    return sorted(kept, key=lambda layer: layer.position)
