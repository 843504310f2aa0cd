"""Coordinates for the page's drawings. Text never passes through here as markup."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from ..records import Layer, Probe, Repair
from .pictures import Box, Grid, TensorView

BOX_WIDTH, BOX_HEIGHT, GAP_X, GAP_Y = 168, 40, 14, 20
PLOT_WIDTH, PLOT_HEIGHT, LOWEST, HIGHEST = 1000, 180, -8, 1  # the last two are powers of ten
SHADES, MAX_POINTS, LEAST_LOSS = 8, 400, 1e-5
Drawing = dict[str, Any]


def neighbourhood(boxes: Sequence[Box]) -> Drawing:
    """In rows by depth. A node without parents sits just above its first child."""
    rows = [0] * len(boxes)
    for i, box in enumerate(boxes):
        rows[i] = max((rows[parent] + 1 for parent in box.parents), default=0)
    for i in reversed(range(len(boxes))):
        rows[i] = min((rows[j] - 1 for j, box in enumerate(boxes) if i in box.parents), default=rows[i])
    widths, placed = Counter(rows), Counter[int]()
    step, widest = BOX_WIDTH + GAP_X, max(widths.values(), default=1)
    spots = []
    for row in rows:
        spots.append((GAP_X + step * (placed[row] + (widest - widths[row]) / 2), 2 + row * (BOX_HEIGHT + GAP_Y)))
        placed[row] += 1
    edges = []
    for i, box in enumerate(boxes):
        for parent in box.parents:
            (x1, y1), (x2, y2) = spots[parent], spots[i]
            x1, x2, y1 = x1 + BOX_WIDTH / 2, x2 + BOX_WIDTH / 2, y1 + BOX_HEIGHT
            bow = 0.7 * step if rows[i] - rows[parent] > 1 else 0  # around the rows in between
            edges.append(f"M{x1} {y1}C{x1 + bow} {y1 + GAP_Y / 2} {x2 + bow} {y2 - GAP_Y / 2} {x2} {y2}")
    size = (widest * step + GAP_X, (max(rows, default=0) + 1) * (BOX_HEIGHT + GAP_Y) - GAP_Y + 4)
    return {"boxes": list(zip(boxes, spots, strict=True)), "edges": edges, "size": size, "box": (BOX_WIDTH, BOX_HEIGHT)}


def heat_maps(view: TensorView) -> list[Drawing]:
    """Reference and target share one colour scale, the reference's; the error has its own."""
    scale, worst = _largest(view.reference), _largest(view.error)
    return [
        {"title": "Reference", "legend": f"±{scale:.3g}", **_heat(view.reference, scale, "up")},
        {"title": "Target", "legend": f"±{scale:.3g}", **_heat(view.target, scale, "up")},
        {"title": "Error", "legend": f"0 to {worst:.3g}", **_heat(view.error, worst, "bad")},
    ]


def scatter(view: TensorView) -> Drawing:
    pairs = [pair for rows in zip(view.reference, view.target, strict=True) for pair in zip(*rows, strict=True)]
    pairs = [pair for pair in pairs[:: len(pairs) // MAX_POINTS + 1] if all(abs(value) < 1e300 for value in pair)]
    low, high = min(map(min, pairs), default=0.0), max(map(max, pairs), default=1.0)
    span = high - low or 1.0
    dots = "".join(f"M{100 * (x - low) / span:.1f} {100 - 100 * (y - low) / span:.1f}h0" for x, y in pairs)
    return {"dots": dots, "legend": f"{low:.3g} to {high:.3g}"}


def depth(layers: Sequence[Layer], probes: Sequence[Probe], faults: Sequence[int]) -> Drawing:
    last = max((*(layer.position for layer in layers), *(probe.position for probe in probes), *faults, 1))

    def x(position: int) -> float:
        return round(PLOT_WIDTH * position / last, 1)

    def y(error: float) -> float:
        power = min(max(math.log10(error), LOWEST), HIGHEST) if error > 0 else LOWEST
        return round(PLOT_HEIGHT * (HIGHEST - power) / (HIGHEST - LOWEST), 1)

    def dots(field: str) -> str:
        errors = ((layer.position, getattr(layer, field)) for layer in layers)
        return "".join(dict.fromkeys(f"M{x(at):.0f} {y(error):.0f}h0" for at, error in errors if error is not None))

    return {
        "carried": dots("carried_error"),
        "added": dots("added_error"),
        "probes": [(x(probe.position), number, probe) for number, probe in enumerate(probes[:MAX_POINTS], 1)],
        "faults": sorted({x(position) for position in faults}),
        "levels": [
            (y(10.0**power), text) for power, text in ((0, "100%"), (-2, "1%"), (-4, "1e-4"), (-6, "1e-6"), (-8, "0"))
        ],
        "size": (PLOT_WIDTH, PLOT_HEIGHT),
        "last": last,
    }


def sizes(repair: Repair) -> Drawing:
    """Both axes are logarithmic: the file's size, and what it lacks of a perfect metric."""

    def loss(value: float) -> float:
        return min(max(value if repair.metric == "error" else max(repair.bound, 1) - value, LEAST_LOSS), 10)

    def scale(values: Sequence[float], length: float) -> Callable[[float], float]:
        low, high = math.log(min(values) / 1.1), math.log(max(values) * 1.1)
        return lambda value: round(length * (math.log(value) - low) / (high - low), 1)

    items = repair.candidates
    x = scale([item.size for item in items], PLOT_WIDTH)
    y = scale([loss(repair.bound), *(loss(item.value) for item in items)], PLOT_HEIGHT)

    def up(value: float) -> float:
        return PLOT_HEIGHT - y(loss(value)) if repair.metric == "error" else y(loss(value))

    ends = {min(item.size for item in items), max(item.size for item in items), *(i.size for i in items if i.chosen)}
    return {
        "points": [(x(item.size), up(item.value), item) for item in items],
        "bound": up(repair.bound),
        "ticks": [(x(size), size) for size in sorted(ends)],
        "size": (PLOT_WIDTH, PLOT_HEIGHT),
    }


def _largest(grid: Grid) -> float:
    return max((abs(value) for row in grid for value in row if math.isfinite(value)), default=0.0) or 1.0


def _heat(grid: Grid, scale: float, positive: str) -> Drawing:
    """One path for each colour and shade."""
    paths: dict[tuple[str, float], list[str]] = defaultdict(list)
    for y, row in enumerate(grid):
        for x, value in enumerate(row):
            shade = round(SHADES * min(abs(value) / scale, 1)) / SHADES if math.isfinite(value) else 1
            colour = "bad" if not math.isfinite(value) else positive if value >= 0 else "down"
            paths[colour, shade].append(f"M{x} {y}h1v1h-1z")
    return {
        "size": (len(grid[0]), len(grid)),
        "paths": [(*key, "".join(cells)) for key, cells in paths.items() if key[1]],
    }
