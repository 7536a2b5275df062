"""Values that change with the step. They hold no state, so a resumed run cannot restart them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Linear:
    """From `start` at step 0 to `end` at `steps`, and `end` from then on."""

    start: float
    end: float
    steps: int

    def __call__(self, step: int) -> float:
        if step >= self.steps:
            return self.end
        return self.start + (self.end - self.start) * step / self.steps
