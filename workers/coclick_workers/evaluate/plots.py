"""The data and coordinates of line plots. The templates render them as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

Point = tuple[float, float]


class Line(NamedTuple):
    name: str
    css_class: str
    points: Sequence[Point]
    has_markers: bool = True


class Axis(NamedTuple):
    name: str
    ticks: Sequence[float]

    @classmethod
    def from_values(cls, name: str, values: Sequence[float]) -> Axis:
        """Return an axis whose ticks span `values`, which must be in [0, 1]."""
        step = 0.2 if max(values) - min(values) > 0.5 else 0.1
        first_tick = min(math.floor(min(values) / step), round(1 / step) - 1)
        last_tick = max(math.ceil(max(values) / step), first_tick + 1)
        return cls(name, [round(step * tick, 1) for tick in range(first_tick, last_tick + 1)])

    def to_coordinate(self, value: float, start: int, end: int) -> float:
        """Map `value` onto an axis that is drawn from `start` to `end`."""
        fraction = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(start + fraction * (end - start), 1)


@dataclass
class Plot:
    title: str
    x_axis: Axis
    y_axis: Axis
    lines: Sequence[Line]

    # The SVG's size and the bounds of its plot area.
    width: ClassVar = 460
    height: ClassVar = 290
    left: ClassVar = 50
    right: ClassVar = 446
    top: ClassVar = 12
    bottom: ClassVar = 246

    def to_x(self, value: float) -> float:
        return self.x_axis.to_coordinate(value, self.left, self.right)

    def to_y(self, value: float) -> float:
        return self.y_axis.to_coordinate(value, self.bottom, self.top)
