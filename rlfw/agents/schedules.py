"""Values that change with the step. They hold no state, so a resumed run cannot restart them."""

from dataclasses import dataclass

from rlfw.agents.settings import NetworkSettings


@dataclass(frozen=True)
class Linear:
    """A value that stays at `start` for `delay` steps, and then moves to `end` over `steps`."""

    start: float
    end: float
    steps: int
    delay: int = 0

    def __call__(self, step: int) -> float:
        step -= self.delay
        if step < 0:
            return self.start
        if step >= self.steps:
            return self.end
        return self.start + (self.end - self.start) * step / self.steps


def learning_rate_of(settings: NetworkSettings) -> Linear:
    rate = settings.learning_rate
    return Linear(rate, rate * settings.decay_to, settings.decay_steps)
