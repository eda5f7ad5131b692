"""The anneal schedules of Fig. 1, and what they cost on a QPU. Times are in microseconds."""

from typing import NamedTuple

import numpy as np

_RAMP = 10.0
FORWARD_TIME = 2 * _RAMP
HOLD = 10.0
_HOTTEST = 0.3


class Schedule(NamedTuple):
    """Corners (time, s) of the anneal fraction, which is 0 when all is in flux and 1 when all is frozen."""

    points: tuple[tuple[float, float], ...]

    @classmethod
    def forward(cls) -> Schedule:
        return cls(((0.0, 0.0), (FORWARD_TIME, 1.0)))

    @classmethod
    def reverse(cls, reversal: float, hold: float) -> Schedule:
        """Eq. 8, for the reversal distance r and the reversal time t_r."""
        corners = (0.0, 1.0), (_RAMP, 1 - reversal), (_RAMP + hold, 1 - reversal), (2 * _RAMP + hold, 1.0)
        return cls(tuple(dict.fromkeys(corners)))  # with no hold, a QPU would refuse the repeated time

    @property
    def duration(self) -> float:
        return self.points[-1][0]

    def fractions(self, sweeps: int) -> np.ndarray:
        """s at the end of each sweep of a classical sampler that takes `sweeps` for a forward anneal."""
        times = np.linspace(0, self.duration, round(sweeps * self.duration / FORWARD_TIME) + 1)[1:]
        return np.interp(times, *np.transpose(self.points))


def temperatures(fractions: np.ndarray, spread: float) -> np.ndarray:
    """A classical sampler's temperature at each s, in units of a typical move; the dearest flip costs `spread` of them.

    It falls in a line from a third of a move to zero. Near s = 0 it is higher, so that the longest rows thaw too.
    """
    return _HOTTEST * (1 - fractions) * spread ** ((1 - fractions) ** 3)


class Timing(NamedTuple):
    """Eq. 9. The defaults are those of the paper's D-Wave 2000Q."""

    programming: float = 8001.0
    readout: float = 123.0
    forward_delay: float = 21.0
    reverse_delay: float = 520.0

    def read_time(self, schedule: Schedule) -> float:
        starts_frozen = schedule.points[0][1] == 1
        return schedule.duration + self.readout + (self.reverse_delay if starts_frozen else self.forward_delay)

    def access_seconds(self, schedule: Schedule, reads: int) -> float:
        """The QPU access time of one call."""
        return (self.read_time(schedule) * reads + self.programming) / 1e6

    def read_ratio(self, reverse: Schedule) -> float:
        """How many reverse reads cost as much as one forward read (Eq. 10)."""
        return self.read_time(Schedule.forward()) / self.read_time(reverse)
