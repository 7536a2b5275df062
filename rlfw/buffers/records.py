"""The small record that a container keeps for each transition."""

import statistics
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from rlfw.core.errors import ItemError
from rlfw.core.specs import ArraySpec, Demand, EnvSpec
from rlfw.core.state import prefixed
from rlfw.core.types import Array, Batch, Transitions, named_arrays


def column_specs(env: EnvSpec, demand: Demand) -> dict[str, ArraySpec]:
    """The specs of a batch's arrays. Those of a mapping are named as `extras/KEY` is."""
    specs = {
        **named_arrays("observation", env.observation),
        **named_arrays("next_observation", env.observation),
        "action": env.action.array,
        "reward": ArraySpec(()),
        "discount": ArraySpec(()),
        "propensity": ArraySpec(()),
        "terminated": ArraySpec((), "bool"),
        "truncated": ArraySpec((), "bool"),
    }
    if env.arm_features:
        specs["arm_features"] = ArraySpec((env.arm_features,))
    if env.masked:
        specs["action_mask"] = specs["next_action_mask"] = env.mask_array
    return specs | prefixed("extras", dict(demand.extras))


def stack_columns(name: str) -> tuple[str, str]:
    """The columns of one of `EnvSpec.frame_arrays`, before a step and after it."""
    return f"observation{name}", f"next_observation{name}"


def record_dtype(env: EnvSpec, demand: Demand) -> np.dtype[Any]:
    """The packed type of a record, in which a stack of frames is the number of its newest."""
    specs = column_specs(env, demand)
    for name in env.frame_arrays:
        specs |= dict.fromkeys(stack_columns(name), ArraySpec((), "int64"))
    return np.dtype([(name, spec.dtype, spec.shape) for name, spec in specs.items()])


def columns_of(transitions: Transitions) -> dict[str, Array]:
    """The arrays that are set, named as in `column_specs`."""
    columns: dict[str, Array] = {}
    for name, values in vars(transitions).items():
        if values is not None:
            columns |= named_arrays(name, values)
    return columns


def batch_of(columns: dict[str, Array]) -> Batch:
    fields: dict[str, Any] = {}
    for name, array in columns.items():
        field, named, key = name.partition("/")
        if named:
            fields.setdefault(field, {})[key] = array
        else:
            fields[field] = array
    return Batch(**fields)


def completed_columns(transitions: Transitions, specs: Mapping[str, ArraySpec]) -> dict[str, Array]:
    """Checks the columns, and adds NaN for unknown ones. NumPy would broadcast or cast silently."""
    given = {name: np.asarray(column) for name, column in columns_of(transitions).items()}
    # By a vote, so that the error names the field which is the odd one out.
    rows = statistics.mode(len(column) if column.ndim else 1 for column in given.values())
    unknown = np.full(rows, np.nan, np.float32)
    columns = {"propensity": unknown, "discount": unknown} | given
    if columns.keys() != specs.keys():
        raise ItemError(f"The buffer stores {sorted(specs)}, but {sorted(columns)} came.")
    for name, spec in specs.items():
        array, shape = columns[name], (rows, *spec.shape)
        casting: Literal["no", "same_kind"] = "no" if spec.dtype == "uint8" else "same_kind"
        if array.shape != shape or not np.can_cast(array.dtype, spec.dtype, casting):
            raise ItemError(
                f"The buffer refuses this item: {name} must be {spec.dtype}{list(shape)}, "
                f"but {array.dtype}{list(array.shape)} came."
            )
    return columns


def as_bytes(records: Array) -> Array:
    """Views records as uint8 `[rows, record size]`, so that one TensorFlow op moves them whole."""
    return np.ascontiguousarray(records).view(np.uint8).reshape(-1, records.dtype.itemsize)


def from_bytes(rows: Array, dtype: np.dtype[Any]) -> Array:
    return rows.reshape(-1).view(dtype)
