"""The check of a buffer, on transitions whose observations say where they are from."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rlfw.buffers.records import batch_of, columns_of
from rlfw.config.schema import Config
from rlfw.core.errors import UsageError
from rlfw.core.protocols import Buffer
from rlfw.core.specs import ArraySpec, Demand, Discrete, EnvSpec
from rlfw.core.types import Array, Batch, Transitions
from rlfw.machine.devices import import_tensorflow
from rlfw.testing._requirements import (
    Fault,
    Snapshot,
    checking,
    require,
    require_array,
    require_same,
    require_seeded,
)

_ENVS, _CAPACITY, _DISCOUNT, _EPISODE, _BATCH = 2, 48, 0.5, 5, 8
_SPEC = EnvSpec(observation=ArraySpec((2,)), action=Discrete(3), num_envs=_ENVS)
_Make = Callable[[], Buffer]


def check_buffer(name: str, *overrides: str) -> None:
    """Checks specs, order, capacity, seeding, state, and n-step returns at episode ends."""
    with checking("buffer", name, overrides) as config:
        _check_keeping(functools.partial(_make, config, 1))
        require_seeded(_make(config, 1), _make(config, 1, seed=1))
        for n_step in _n_steps(config):
            _check_samples(functools.partial(_make, config, n_step), n_step)
            _check_state(functools.partial(_make, config, n_step))
        if hasattr(buffer := _make(config, 1), "as_dataset"):
            _check_dataset(_fill(buffer, range(10)))


def _n_steps(config: Config) -> list[int]:
    """The values of `n_step` to check. A buffer may refuse n-step returns, if it says so."""
    try:
        _make(config, 3)
    except UsageError:
        return [1]
    return [1, 3]


def _make(config: Config, n_step: int, seed: int = 0) -> Buffer:
    settings = dataclasses.replace(config.buffer.settings, capacity=_CAPACITY)
    demand = Demand(
        schedule=None, n_step=n_step, discount=_DISCOUNT, extras={"note": ArraySpec(())}
    )
    buffer: Buffer = config.buffer.part.make(settings, _SPEC, demand, seed)
    return buffer


def _rows(env: Array, time: Array, n_step: int) -> Batch:
    """The rows that a correct buffer gives. Env 0 terminates episodes, and env 1 truncates them."""
    span = np.minimum(n_step, _EPISODE - time % _EPISODE)
    ended = (time + span) % _EPISODE == 0
    reward = sum(_DISCOUNT**k * (time + k) * (k < span) for k in range(n_step))
    return Batch(
        observation=np.stack([env, time], axis=1).astype(np.float32),
        action=((env + time) % 3).astype(np.int32),
        reward=np.asarray(reward, np.float32),
        propensity=(1 / (2 + time)).astype(np.float32),
        extras={"note": (-time).astype(np.float32)},
        terminated=ended & (env == 0),
        truncated=ended & (env == 1),
        next_observation=np.stack([env, time + span - ended / 2], axis=1).astype(np.float32),
        discount=(_DISCOUNT**span * ~(ended & (env == 0))).astype(np.float32),
    )


def _fill(buffer: Buffer, times: Iterable[int]) -> Buffer:
    for time in times:
        rows = _rows(np.arange(_ENVS), np.full(_ENVS, time), 1)
        fields = dataclasses.fields(Transitions)
        buffer.add(Transitions(**{field.name: getattr(rows, field.name) for field in fields}))
    return buffer


def _check_rows(what: str, batch: Batch, count: int, n_step: int) -> None:
    require(isinstance(batch, Batch), f"{what} must return a Batch.")
    require_array(f"The observation from {what}", batch.observation, (count, 2), "float32")
    env, time = batch.observation.T.astype(int)
    truth = _rows(env, time, n_step)
    columns = columns_of(batch)
    for name, true in columns_of(truth).items():
        require(name in columns, f"{what} must give the {name} that was added.")
        given = columns[name]
        require_array(f"The {name} from {what}", given, true.shape, true.dtype.name)
        for row in np.flatnonzero((given != true).reshape(count, -1).any(axis=1)):
            ended = truth.terminated[row] or truth.truncated[row]
            end = ", which reaches its episode's end" if ended else ""
            raise Fault(
                f"With n_step={n_step} and a discount of {_DISCOUNT}, {what} gave the {name} "
                f"{given[row]} for a transition{end}. It must be {true[row]}."
            )


def _check_dataset(buffer: Any) -> None:
    import_tensorflow()
    try:
        columns = next(buffer.as_dataset(_BATCH).as_numpy_iterator())
    except NotImplementedError:
        raise Fault("as_dataset must give calls to sample, as dictionaries of tensors.") from None
    _check_rows("as_dataset", batch_of(columns), _BATCH, 1)


def _check_keeping(make: _Make) -> None:
    buffer = make()
    require(buffer.capacity == _CAPACITY, "Its capacity must be that of its settings.")
    held = len(_fill(buffer, range(10)))
    require(held == 10 * _ENVS, f"After {10 * _ENVS} transitions, its length is {held}.")
    surplus = 40 * _ENVS - _CAPACITY
    counts = len(_fill(buffer, range(10, 40))), getattr(buffer, "dropped", surplus)
    require(
        counts == (_CAPACITY, surplus),
        f"After {40 * _ENVS} transitions with a capacity of {_CAPACITY}, it holds {counts[0]} and "
        f"counts {counts[1]} as dropped.",
    )
    _check_rows("drain", drained := buffer.drain(), _CAPACITY, 1)
    newest = [[env, time] for time in range(40 - _CAPACITY // _ENVS, 40) for env in range(_ENVS)]
    require(drained.observation.tolist() == newest, "drain must give the newest, oldest first.")
    require(len(buffer) == 0, "drain must leave it empty.")
    if hasattr(buffer, "clear"):
        _fill(buffer, range(40, 45))
        buffer.clear()
        require(len(buffer) == 0, "clear must leave it empty.")


def _check_samples(make: _Make, n_step: int) -> None:
    buffer, twin = make(), make()
    for times in (range(10), range(10, 45), range(45, 55)):
        before = len(_fill(buffer, times))
        _check_rows("sample", batch := buffer.sample(_BATCH), _BATCH, n_step)
        oldest = times.stop - _CAPACITY // _ENVS - n_step
        require(batch.observation[:, 1].min() >= oldest, "sample gave a row that was dropped.")
        left = before - _BATCH * getattr(buffer, "sample_removes", False)
        require(len(buffer) == left, "sample must remove its rows if and only if sample_removes.")
        require_same(
            batch,
            _fill(twin, times).sample(_BATCH),
            "The same seed gave another sample. Draw only from the generator of its seed.",
        )
    count = len(buffer)
    _check_rows("drain", buffer.drain(), count, n_step)
    _fill(buffer, range(55, 57))
    if n_step > 1:
        require(hasattr(buffer, "cut_episodes"), "With n-step returns, it needs cut_episodes.")
    if hasattr(buffer, "cut_episodes"):
        buffer.cut_episodes()
    require(len(buffer) == 2 * _ENVS, "After cut_episodes, it must hold each step that was added.")


def _check_state(make: _Make) -> None:
    def go_on(buffer: Buffer) -> list[object]:
        samples = [_fill(buffer, range(t, t + 6)).sample(_BATCH) for t in (32, 38)]
        return [*samples, getattr(buffer, "dropped", None), buffer.drain()]

    buffer, fresh = _fill(make(), range(32)), make()
    buffer.sample(_BATCH)
    snapshot = Snapshot(buffer)
    if hasattr(buffer, "iter_state"):
        entries = dict(buffer.iter_state())
        require_same(snapshot.stored(), entries, "iter_state must match get_state.")
    expected = go_on(buffer)
    snapshot.require_unchanged()
    fresh.set_state(snapshot.stored())
    require_same(
        expected,
        go_on(fresh),
        "After set_state, a new buffer went on otherwise than the one that gave the state. "
        "The state must hold all that decides later samples, its generator's too.",
    )
