"""Operations on bounding boxes, each of which lives on a device."""

from typing import NamedTuple

from boxes import cuda


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    device: str = "cpu"

    def to(self, device: str) -> "Box":
        cuda.require(device)
        return self._replace(device=device)

    def area(self) -> float:
        return max(self.right - self.left, 0) * max(self.bottom - self.top, 0)


def overlap(a: Box, b: Box) -> float:
    """The area that two boxes share, as a part of the area that they cover."""
    if a.device != b.device:
        raise ValueError(f"one box is on {a.device}, and the other on {b.device}")
    shared = Box(
        max(a.left, b.left), max(a.top, b.top), min(a.right, b.right), min(a.bottom, b.bottom)
    ).area()
    return shared / (a.area() + b.area() - shared)
