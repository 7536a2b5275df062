"""Puts an Atari env's settings in words, for those who read a score or serve a policy."""

from collections.abc import Sequence

from rlfw.core.extensions import Description
from rlfw.envs.atari_scores import BASELINES
from rlfw.envs.settings import AtariSettings


def describe(settings: AtariSettings, game: str, actions: Sequence[str]) -> Description:
    keys = ("frame_skip", "max_pool", "grayscale", "frame_size", "frame_stack", "fire")
    preprocessing = {key: getattr(settings, key) for key in keys}
    return Description(
        protocol=_protocol(settings, game, len(actions)),
        preprocessing={"game": game, **preprocessing, "steps": _preprocessing_steps(settings)},
        actions=actions,
        baselines=BASELINES.get(game),
    )


def _protocol(settings: AtariSettings, game: str, num_actions: int) -> str:
    usual = AtariSettings(protocol=settings.protocol)
    changed = any(
        getattr(settings, key) != getattr(usual, key) for key in usual.presets["protocol"]
    )
    rules = [
        f"sticky actions {settings.sticky_actions}" if settings.sticky_actions else None,
        f"up to {settings.noop_max} no-op starts" if settings.noop_max else None,
        "FIRE at each new life" if settings.fire else None,
        f"frame skip {settings.frame_skip}",
        f"{num_actions} actions",
        f"at most {settings.max_frames:,} frames",
        "raw score over all lives",
    ]
    name = f"{settings.protocol} protocol{' with changes' if changed else ''}"
    return f"{game}, {name}: {', '.join(filter(None, rules))}"


def _preprocessing_steps(settings: AtariSettings) -> list[str]:
    size = settings.frame_size
    steps = [
        "Make FIRE the first action of each life, if the game has it." if settings.fire else None,
        f"Hold each action for {settings.frame_skip} emulator frames.",
        f"Read the screen with ALE's getScreen{'Grayscale' if settings.grayscale else 'RGB'}.",
        "Take the pixelwise maximum of the last two frames." if settings.max_pool else None,
        f"Resize it to {size}x{size} with OpenCV's INTER_AREA.",
        f"Stack the last {settings.frame_stack} of these on the first axis, oldest first. "
        "A new game starts with copies of its first screen.",
        "Leave the values as uint8, from 0 to 255. The model scales them.",
    ]
    return list(filter(None, steps))
