"""The settings of the env that replays a team's logs."""

import functools
import logging
import os
from dataclasses import dataclass, field
from pathlib import Path

from rlfw.core.errors import UsageError
from rlfw.core.objectives import DR_REWARD
from rlfw.core.protocols import EnvSettings
from rlfw.core.settings import setting
from rlfw.logs.files import LogFiles, file_signature
from rlfw.logs.settings import (
    SECTIONS,
    ArmSettings,
    ColumnSettings,
    LogFormat,
    RewardSettings,
)

_PATHS = ("path", "rewards_path", "arms_path")


@dataclass(frozen=True, kw_only=True)
class LogsSettings(EnvSettings):
    """A team's logs, day by day. Each day is evaluated before it is learned."""

    kind = "logs"
    ends = True
    objective = DR_REWARD
    sections = SECTIONS
    # The env's state holds a fingerprint of the rows.
    adjustable = data_paths = _PATHS

    path: tuple[str, ...] = setting((), "The logs: a file or a folder, or a list of them.")
    rewards_path: tuple[str, ...] = setting((), "Files or folders of rewards that came later.")
    arms_path: tuple[str, ...] = setting((), "Files or folders of the arms' features.")
    num_envs: int = setting(8192, "The most rows that are offered at once.", low=1, high=65_536)

    columns: ColumnSettings = field(default_factory=ColumnSettings)
    rewards: RewardSettings = field(default_factory=RewardSettings)
    arms: ArmSettings = field(default_factory=ArmSettings)

    def __post_init__(self) -> None:
        for key in _PATHS:
            object.__setattr__(self, key, getattr(self, key) or ())
        super().__post_init__()
        for key in _PATHS:  # A resume, or a sweep's job, may start in another folder.
            paths = (os.path.abspath(Path(path).expanduser()) for path in getattr(self, key))  # noqa: PTH100
            object.__setattr__(self, key, tuple(paths))

    @property
    def form(self) -> LogFormat:
        return LogFormat(self.columns, self.rewards, self.arms)

    def files(self) -> LogFiles:
        if not self.path:
            raise UsageError("env.path is not set. Name a log, or a folder of them.")
        return LogFiles.find(*([*map(Path, getattr(self, key))] for key in _PATHS))

    def steps_in_data(self) -> int | None:
        if not self.path or not all(map(os.path.exists, self.path)):
            return None
        # The env says all this again once it is made, when the run's log is there to keep it.
        before = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            files = self.files()
            return _rows(self, tuple(map(file_signature, [*files.logs, *files.rewards])))
        finally:
            logging.disable(before)


@functools.lru_cache(maxsize=64)
def _rows(settings: LogsSettings, signatures: object) -> int:
    """Counts the rows. The result is cached, because a sweep asks for each of its jobs."""
    from rlfw.envs.bandit.logs import Backtest  # Here, since Arrow is slow to import.

    return Backtest.read(settings.files(), settings.form).rows
