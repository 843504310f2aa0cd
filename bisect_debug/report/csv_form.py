"""The layer table for a spreadsheet."""

from __future__ import annotations

import csv
import dataclasses
import io
from collections.abc import Iterable

from ..records import Layer
from .words import inert


def layers_csv(layers: Iterable[Layer]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    names = [item.name for item in dataclasses.fields(Layer)]
    writer.writerow(names)
    writer.writerows([_cell(getattr(layer, name)) for name in names] for layer in layers)
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, quoted or not."""
    if not isinstance(value, str):
        return value
    return f"'{inert(value)}" if value.lstrip().startswith(("=", "+", "-", "@")) else inert(value)
