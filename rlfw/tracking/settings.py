"""The settings of W&B and TensorBoard."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from rlfw.core.errors import UsageError
from rlfw.core.settings import Settings, setting

LONGEST_NAME = 128
"""The most characters in a W&B project or group. The server refuses a run with more."""


@dataclass(frozen=True, kw_only=True)
class WandbRunSettings(Settings):
    """Where a W&B run goes, be it that of a training run or of a daily model."""

    prefix: ClassVar[str] = "wandb."
    adjustable: ClassVar[tuple[str, ...]] = (
        "mode",
        "project",
        "entity",
        "group",
        "name",
        "tags",
        "timeout",
    )

    mode: Literal["auto", "online", "offline", "disabled"] = setting(
        "auto", "auto follows WANDB_MODE, and else is online if you are logged in."
    )
    project: str | None = setting(None, "The W&B project (null: WANDB_PROJECT, or rlfw).")
    entity: str | None = setting(None, "The W&B team (null: WANDB_ENTITY, or your default).")
    group: str | None = setting(None, "The run's group (null: in a sweep, its folder's name).")
    name: str | None = setting(
        None, "The run's name (null: its folder's; in a sweep, what differs)."
    )
    tags: tuple[str, ...] = setting((), "The run's tags.")
    timeout: float = setting(
        12.0, "Seconds that the server gets at the start, and again at the end.", above=0, high=3600
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.project and (
            set(self.project) & set("/\\#?%:") or len(self.project) > LONGEST_NAME
        ):
            raise UsageError(
                f"wandb.project={self.project} can have up to {LONGEST_NAME} characters, and none "
                "of /\\#?%:. A team goes in wandb.entity."
            )
        if len(self.group or "") > LONGEST_NAME:
            raise UsageError(f"wandb.group can have up to {LONGEST_NAME} characters. Shorten it.")
        if not all(0 < len(tag) <= 64 for tag in self.tags):
            raise UsageError("Each of wandb.tags must have from 1 to 64 characters.")


@dataclass(frozen=True, kw_only=True)
class WandbSettings(WandbRunSettings):
    adjustable = (*WandbRunSettings.adjustable, "video", "policy")

    video: bool = setting(False, "Log a video of the final policy.")
    policy: bool = setting(False, "Log the final policy's SavedModel as an artifact.")


@dataclass(frozen=True, kw_only=True)
class TensorBoardSettings(Settings):
    prefix: ClassVar[str] = "tensorboard."
    adjustable = ("enabled", "histograms")

    enabled: bool = setting(True, "Write TensorBoard's files to the run's folder.")
    histograms: int = setting(10, "How often in a run the weights get histograms.", low=0)
