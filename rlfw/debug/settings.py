"""The settings of probes, health warnings and profiling."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from rlfw.core.errors import UsageError
from rlfw.core.settings import Settings, setting, spell
from rlfw.debug.probes.parsing import Parsed, parse

Place = Literal["add", "sample", "evict", "clear"]
Action = Literal["print", "break", "dump", "raise"]


@dataclass(frozen=True, kw_only=True)
class DebugSettings(Settings):
    prefix: ClassVar[str] = "debug."
    adjustable = ("at", "when", "do", "health", "profile", "eager")

    at: tuple[Place, ...] | None = setting(
        None, "Where to probe the buffer ([]: nowhere; null: at add, if when or do is set)."
    )
    when: str | None = setting(None, "The probe's condition, such as reward > 0 (null: always).")
    do: Action | None = setting(None, "What the probe does when it matches (null: print).")
    health: bool = setting(True, "Warn of the signs that a run is not learning.")
    profile: tuple[int, ...] | None = setting(
        None, "[first,last]: the steps to record a TensorFlow Profiler trace of.", low=0
    )
    eager: bool = setting(False, "Run every tf.function as plain Python, for a debugger.")

    def __post_init__(self) -> None:
        if isinstance(self.when, int | float):  # Hydra reads debug.when=true as a value.
            object.__setattr__(self, "when", spell(self.when))
        super().__post_init__()
        if self.when is not None:
            parse(self.when, "debug.when")
        steps = self.profile
        if steps is not None and (len(steps) != 2 or steps[0] >= steps[1]):
            raise UsageError(
                f"debug.profile={spell(steps)} must be a first step and a later one, "
                "such as debug.profile=[5000,5500]."
            )

    @property
    def places(self) -> tuple[Place, ...]:
        if self.at is None:
            return ("add",) if self.when or self.do else ()
        return tuple(dict.fromkeys(self.at))

    @property
    def condition(self) -> Parsed:
        return parse(self.when or "true", "debug.when")
