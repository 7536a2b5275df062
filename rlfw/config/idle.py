"""Names the agent's settings that were typed, but that others switch off."""

from collections.abc import Collection

from rlfw.config.schema import Choice
from rlfw.core.protocols import AgentSettings


def idle_warnings(
    agent: Choice[AgentSettings], typed: Collection[str], *, frames: bool
) -> list[str]:
    """They are no mistakes: a sweep may turn the switch on for some of its jobs only."""
    if agent.part.plugin or agent.pieces:
        return []  # A plugin may read any setting.
    return [
        f"agent.{name} has no effect {cause}."
        for name, cause in agent.settings.idle_fields(frames=frames).items()
        if f"agent.{name}" in typed
    ]
