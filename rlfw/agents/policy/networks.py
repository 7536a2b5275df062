"""Builds the policy network and the value networks that an actor-critic's settings name."""

import functools
import inspect
from typing import Any

from rlfw.agents.networks import Network, Torso, network_of
from rlfw.agents.normalizers import vector_normalizers
from rlfw.agents.policy.settings import ActorCriticSettings, PolicySettings
from rlfw.core.errors import UsageError
from rlfw.core.seeding import derive_seed
from rlfw.core.specs import Device, EnvSpec


class NetworkBuilder:
    """Builds networks that share one set of normalisers. Each name has its own first weights."""

    def __init__(
        self, settings: PolicySettings, env: EnvSpec, seed: int, device: Device, **common: Any
    ) -> None:
        self._settings, self._seed = settings, seed
        self.normalizers = vector_normalizers(settings, env, device)
        common |= {"normalize": self.normalizers, "activation": settings.activation}
        self._build = functools.partial(network_of, settings, env, device, **common)

    def policy(self, **options: Any) -> Network:
        return self._build(seed=derive_seed(self._seed, "policy"), kind=self._torso(), **options)

    def value(self, name: str, **options: Any) -> Network:
        settings = self._settings
        assert isinstance(settings, ActorCriticSettings)
        units = settings.value_hidden_units
        return self._build(
            seed=derive_seed(self._seed, name),
            kind=self._torso("value_network" if "value_network" in settings.plugged else "network"),
            hidden_units=settings.hidden_units if units is None else units,
            **options,
        )

    def _torso(self, kind: str = "network") -> Torso:
        if not (named := self._settings.plugged.get(kind)):
            return self._settings.network
        try:
            inspect.signature(torso := named.load()).bind("settings", "layers", "x")
        except TypeError:
            raise UsageError(f"{named} cannot be called with (settings, layers, x).") from None
        return functools.partial(torso, self._settings)
