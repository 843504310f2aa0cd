"""The share of detections that both engines make: the same class, nearly the same box, and a like score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, is_float
from ..errors import CannotCheck
from .scores import Score

CONFIDENT, SCORE_SLACK = 0.25, 0.1  # the partner of a confident detection need not be confident itself
SAME_BOX, SAME_OBJECT = 0.7, 0.5  # overlaps: of two that match, and of two from one engine that count once
INSIDE, LEAST_PIXELS = 0.3, 9  # of a region in a map of probabilities
MOST = 1000  # detections of one image


@dataclass(frozen=True)
class Found:
    boxes: Array  # corners
    scores: Array
    classes: Array


def matched(expected: Sequence[Array], actual: Sequence[Array]) -> Score | None:
    """None if these outputs are in no layout that detectors use. The reference's values tell the layout."""
    try:
        sides = [_read(side, expected) for side in (expected, actual)]
        if sides[0] is None or sides[1] is None:
            return None
        hits = [
            hit for one, other in zip(*sides, strict=True) for hit in _partnered(one, other) + _partnered(other, one)
        ]
    except (ValueError, IndexError):  # the target's shapes differ in more than the number of detections
        return None
    return float(np.mean(hits)) if hits else 1.0, len(hits)


def _partnered(mine: Found, theirs: Found) -> list[bool]:
    left, hits = np.flatnonzero(mine.scores >= CONFIDENT), list[bool]()
    while left.size and len(hits) < MOST:
        best = left[mine.scores[left].argmax()]
        box, kind = mine.boxes[best], mine.classes[best]
        alike = (theirs.classes == kind) & (np.abs(theirs.scores - mine.scores[best]) <= SCORE_SLACK)
        hits.append(bool((_overlap(box, theirs.boxes[alike]) >= SAME_BOX).any()))
        left = left[(left != best) & ((mine.classes[left] != kind) | (_overlap(box, mine.boxes[left]) < SAME_OBJECT))]
    return hits


def _overlap(box: Array, others: Array) -> Array:
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared
    return np.where((others == box).all(1), 1.0, shared / np.maximum(union, 1e-12))


def _read(outputs: Sequence[Array], like: Sequence[Array]) -> list[Found] | None:
    """One for each image."""
    if len(like) > 1:
        return _apart(outputs, like)
    (values,), (right,) = outputs, like
    if right.ndim == 4 and right.shape[1] == 1 and _are_scores(right):
        return [_regions(image[0]) for image in values]
    if right.ndim not in (2, 3) or not is_float(right):
        return None
    values, right = _batched(values, 3), _batched(right, 3)
    if right.shape[1] < right.shape[2] and right.shape[1] > 4 and _are_scores(right[:, 4:]):  # a column for each anchor
        return _found(values[:, :4].swapaxes(1, 2), right[:, :4].swapaxes(1, 2), values[:, 4:].swapaxes(1, 2))
    if right.shape[2] == 6 and _are_scores(right[..., 4]) and (right[..., 5] % 1 == 0).all():
        return _found(values[..., :4], right[..., :4], values[..., 4:5], values[..., 5])
    if right.shape[2] > 4 and _are_scores(right[..., 4:]):  # an objectness, and then any classes
        scores = values[..., 4:5] * (values[..., 5:] if right.shape[2] > 5 else 1)
        return _found(values[..., :4], right[..., :4], scores)
    return None


def _apart(outputs: Sequence[Array], like: Sequence[Array]) -> list[Found] | None:
    """Boxes, scores and perhaps labels, in any order."""
    at = next(
        (i for i, item in enumerate(like) if item.ndim in (2, 3) and item.shape[-1] == 4 and is_float(item)), None
    )
    if at is None:
        return None
    beside = [i for i, item in enumerate(like) if i != at and item.shape[: like[at].ndim - 1] == like[at].shape[:-1]]
    scored = [i for i in beside if _are_scores(like[i])]
    if not scored:
        return None
    score = max(scored, key=lambda i: bool((like[i] % 1).any()))
    labels = next((outputs[i] for i in beside if i != score and like[i].ndim < like[at].ndim), None)
    scores = outputs[score] if like[score].ndim == like[at].ndim else outputs[score][..., None]
    classes = None if labels is None else _batched(labels, 2)
    return _found(_batched(outputs[at], 3), _batched(like[at], 3), _batched(scores, 3), classes)


def _found(boxes: Array, right_boxes: Array, scores: Array, classes: Array | None = None) -> list[Found]:
    if (right_boxes[..., 2:] < right_boxes[..., :2]).any():  # no corners, so a centre and a size
        boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
    classes = scores.argmax(-1) if classes is None else classes
    return [Found(*parts) for parts in zip(boxes.astype(float), scores.max(-1), classes, strict=True)]


def _regions(chances: Array) -> Found:
    try:
        from scipy import ndimage
    except ImportError:
        raise CannotCheck("Finding the regions of a map takes SciPy. Install bisect_debug[images].") from None
    labels, count = ndimage.label(chances > INSIDE)
    sizes, sums = (np.bincount(labels.ravel(), weights, count + 1)[1:] for weights in (None, chances.ravel()))
    boxes = np.array([[x.start, y.start, x.stop, y.stop] for y, x in ndimage.find_objects(labels)]).reshape(-1, 4)
    kept = sizes >= LEAST_PIXELS
    return Found(boxes[kept], (sums / sizes)[kept], np.zeros(kept.sum()))


def _are_scores(values: Array) -> bool:
    return is_float(values) and bool(((values >= -1e-3) & (values <= 1 + 1e-3)).all())


def _batched(values: Array, rank: int) -> Array:
    return values if values.ndim == rank else values[None]
