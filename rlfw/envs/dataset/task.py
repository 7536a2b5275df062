"""Names a recording's env in its metadata, and makes that env again for evaluation.

A data set may come from anyone. Its metadata can have a module imported, and a Gymnasium env and
wrappers made, but unlike in Minari it cannot have any other function called.
"""

import contextlib
import dataclasses
import functools
import importlib
import json
import pkgutil
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rlfw.core.errors import UsageError
from rlfw.core.protocols import Env
from rlfw.envs.atari import AtariEnv
from rlfw.envs.dataset.files import Dataset
from rlfw.envs.gym.env import GymEnv
from rlfw.envs.gym.making import AnyEnv
from rlfw.envs.settings import AtariSettings, DatasetSettings, GymSettings

_OWN_KEY = "rlfw_env"
_ADVICE = "Name the env to evaluate in, as env.id=Name-v0 or env.id=module:Name-v0."


def metadata_of(env: Env) -> dict[str, str]:
    """Describes an env both as Minari does, where that can, and by its settings in rlfw."""
    metadata, settings = {}, env.recipe if isinstance(env, GymEnv | AtariEnv) else None
    if settings:
        name = "atari" if isinstance(settings, AtariSettings) else "gym"
        metadata[_OWN_KEY] = json.dumps({"name": name, **dataclasses.asdict(settings)})
    if isinstance(env, GymEnv) and (spec := env.first_env.spec):
        entry = spec.entry_point
        if (name := getattr(entry, "__qualname__", "")) and "<" not in name:
            spec = dataclasses.replace(spec, entry_point=f"{entry.__module__}:{name}")
        with contextlib.suppress(TypeError, ValueError):  # It holds a function or an object.
            metadata["env_spec"] = spec.to_json()
    return metadata


def task_of(dataset: Dataset, settings: DatasetSettings, seed: int) -> GymEnv | AtariEnv | None:
    """Makes one env: the one that `env.id` names, or else the data set's, if it names one."""
    single: dict[str, Any] = {"num_envs": 1, "workers": 0}
    if settings.id:
        return GymEnv(GymSettings(id=settings.id, kwargs=settings.kwargs, **single), seed)
    if settings.kwargs:
        raise UsageError("env.kwargs is for an env that you name. Add env.id=Name-v0.")
    metadata = dataset.metadata
    try:
        if _OWN_KEY in metadata:
            values = json.loads(metadata[_OWN_KEY]) | single
            if values.pop("name") == "atari":
                return AtariEnv(AtariSettings.from_mapping(values), seed)
            return GymEnv(GymSettings.from_mapping(values), seed)
        if not (text := metadata.get("eval_env_spec") or metadata.get("env_spec")):
            return None
        spec = _checked(text)
        return GymEnv(GymSettings(id=spec.id, **single), seed, make=functools.partial(_make, spec))
    except (ImportError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = str(error).rstrip(".")
        raise UsageError(f"The env of {dataset.path} cannot be made: {cause}. {_ADVICE}") from error


def _checked(text: str) -> EnvSpec:
    """Parses an `env_spec`, and gives it an entry point that is known to make an env."""
    fields = {field.name for field in dataclasses.fields(EnvSpec) if field.init}
    known = {name: value for name, value in json.loads(text).items() if name in fields}
    spec = EnvSpec.from_json(json.dumps({"additional_wrappers": []} | known))
    if spec.id not in gymnasium.registry:
        importlib.import_module(str(spec.entry_point).partition(":")[0])
    if registered := gymnasium.registry.get(spec.id):
        spec = dataclasses.replace(spec, entry_point=registered.entry_point)
    for name in (
        *([] if registered else [str(spec.entry_point)]),
        *(wrapper.entry_point for wrapper in spec.additional_wrappers),
    ):
        found = pkgutil.resolve_name(name)
        if not (isinstance(found, type) and issubclass(found, gymnasium.Env)):
            raise ValueError(f"{name} is no class of Gymnasium env or wrapper")
    kwargs = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
    return dataclasses.replace(spec, kwargs=kwargs)


def _make(spec: EnvSpec, **kwargs: Any) -> AnyEnv:
    return gymnasium.make(spec, disable_env_checker=True, **kwargs)


def refuse_normalizing(env: Env) -> None:
    if isinstance(env, GymEnv) and env.standardization():
        raise UsageError(
            "This env has NormalizeObservation, whose statistics a data set does not hold. Leave "
            "that wrapper out: rlfw's agents normalise their own inputs."
        )


def missing_task(dataset: Dataset) -> str:
    return f"{dataset.path} does not say which env it is from. {_ADVICE} Or set eval.episodes=0."
