"""Joins an agent's settings with those of the plugins' components that they name."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Literal

from rlfw.config.registry import Part, Registry
from rlfw.core.errors import ForeignKeysError, MisfitError
from rlfw.core.settings import Settings, inherited


def components_named(
    part: Part, section: Mapping[str, Any], registry: Registry
) -> tuple[Part, ...]:
    """Finds the plugins' components that the part's section of a config names."""
    found, schema = [], part.settings
    for kind in schema.components:
        name = section.get(kind, schema.defaults()[kind])
        if name in (own := schema.choices(kind)):
            continue
        if name in registry.built_in_components(kind):  # Another agent's, so a sweep leaves it out.
            raise ForeignKeysError(
                f"agent.{kind}={name} is not a choice for agent={part.name}. "
                f"Choose from: {', '.join(own)}.",
                [f"agent.{kind}"],
            )
        if not (component := registry.find(kind, name)):
            raise registry.missing(kind, str(name), [*own, *(p.name for p in registry.of(kind))])
        found.append(component)
    return tuple(found)


@functools.cache
def joined(part: Part, components: tuple[Part, ...]) -> type[Settings]:
    """Adds the components' settings to the agent's, to be typed, swept and saved like its own."""
    base = part.settings
    if not components:
        return base
    schemas = list(
        dict.fromkeys(one.settings for one in components if one.settings is not Settings)
    )
    seen = set(base.defaults())
    for schema in schemas:
        if twice := sorted(seen & schema.defaults().keys()):
            component = next(one for one in components if one.settings is schema)
            raise MisfitError(
                f"{component} has a setting {twice[0]}, which agent={part.name} has already. "
                "Rename the one in the plugin."
            )
        seen |= schema.defaults().keys()
    return dataclasses.make_dataclass(
        base.__name__,
        [
            (one.group, Literal[one.name], inherited(base, one.group, one.name))
            for one in components
        ],
        bases=(base, *schemas),
        namespace={
            "plugged": {one.group: one for one in components},
            "adjustable": tuple(key for one in (base, *schemas) for key in one.adjustable),
        },
        frozen=True,
        kw_only=True,
    )
