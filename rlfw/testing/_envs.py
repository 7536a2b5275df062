"""The check of an env."""

import contextlib
import copy
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlfw.core.protocols import Env
from rlfw.core.specs import Discrete, EnvSpec
from rlfw.core.types import (
    Array,
    Decision,
    Episode,
    Observation,
    Step,
    Values,
    first_not_finite,
    flat_rows,
    named_arrays,
)
from rlfw.testing._requirements import (
    Snapshot,
    checking,
    require,
    require_actions,
    require_array,
    require_same,
    require_seeded,
)

_COMPARED = 40  # Calls to `step`.
_NO_CHANCE = 4  # So many truncations that all end where episodes start.


class _Turn(NamedTuple):
    observation: Observation
    step: Step


def check_env(name: str, *overrides: str, steps: int = 10_000) -> None:
    """Checks specs, seeding, state and episode ends. Random play must end an episode in `steps`."""
    with checking("env", name, overrides) as config, contextlib.ExitStack() as stack:

        def make(seed: int = 0) -> Env:
            env: Env = config.env.part.make(config.env.settings, seed)
            stack.callback(env.close)
            return env

        spec = make().spec
        require(isinstance(spec, EnvSpec), "Its spec must be an EnvSpec.")
        sizes = spec.num_envs, spec.action.count if isinstance(spec.action, Discrete) else 1
        require(min(sizes) > 0, "Its spec needs an action and an env.")
        turns = _play_an_episode(make(), steps)
        _check_seeding(make, turns)
        require_seeded(make(0), make(1))
        _check_state(make, turns)
        _check_spawn(make, steps)


def _play(env: Env, count: int, first: int = 0) -> list[_Turn]:
    """Plays `count` turns, with actions that depend only on a turn's number."""
    turns = []
    for number in range(first, first + count):
        observation = env.observe()
        _check_observation(env.spec, observation)
        kept, rng, arms = (
            copy.deepcopy(observation),
            np.random.default_rng(number),
            observation.arms,
        )
        if arms:
            action = arms.ids[(rng.random(arms.available.shape) * arms.available).argmax(axis=1)]
        else:
            action = env.spec.action.sample(len(observation), rng, observation.action_mask)
        step = env.step(Decision(action))
        require_same(kept, observation, "step changed what observe had returned. Return a copy.")
        _check_step(env.spec, step, len(action))
        turns.append(_Turn(kept, copy.deepcopy(step)))
    return turns


def _check_observation(spec: EnvSpec, observation: Observation) -> None:
    require(isinstance(observation, Observation), "observe must return an Observation.")
    rows = spec.num_envs if spec.sequential else min(max(1, len(observation)), spec.num_envs)
    _check_values("By its spec, an observation", observation.values, spec, rows)
    require(not first_not_finite("", observation.values), "An observation is not finite.")
    _check_mask("An observation's action_mask", observation.action_mask, spec, rows)
    has_arms = observation.arms is not None
    require(has_arms == spec.changing_arms, "It must give arms if and only if spec.changing_arms.")


def _check_mask(what: str, mask: Array | None, spec: EnvSpec, rows: int) -> None:
    require((mask is not None) == spec.masked, f"{what} must be set if and only if spec.masked.")
    if mask is not None:
        require_array(what, mask, (rows, *spec.mask_array.shape), "bool")
        require(mask.any(axis=1).all(), f"{what} must allow an action in every row.")


def _check_values(what: str, values: Values, spec: EnvSpec, rows: int) -> None:
    arrays, specs = named_arrays(what, values), named_arrays(what, spec.observation)
    require(arrays.keys() == specs.keys(), f"{what} must have the arrays that its spec names.")
    for name, one in specs.items():
        require_array(name, arrays[name], (rows, *one.shape), one.dtype)


def _check_step(spec: EnvSpec, step: Step, rows: int) -> None:
    require(isinstance(step, Step), "step must return a Step.")
    columns = {"reward": "floating", "propensity": "floating"}
    for column, dtype in (columns | {"terminated": "bool", "truncated": "bool"}).items():
        require_array(f"A step's {column}", getattr(step, column), (rows,), dtype)
    _check_values("A step's next_observation", step.next_observation, spec, rows)
    _check_mask("A step's next_action_mask", step.next_action_mask, spec, rows)
    require_actions("A step's action", step.action, spec, rows)
    require(np.isfinite(step.reward).all(), "A reward is not finite.")
    known = spec.changing_arms or spec.action.contains(step.action)
    require(known, "A step's action must be the one that was taken, which is in range.")
    for episode in step.episodes:
        require(isinstance(episode, Episode), "A step's episodes must each be an Episode.")
        require(np.isfinite(episode.score) and episode.length > 0, f"{episode} cannot be true.")
    if spec.sequential:
        require(
            len(step.episodes) <= (step.terminated | step.truncated).sum(),
            "A step reports an episode that was neither terminated nor truncated.",
        )
    else:
        require(step.terminated.all(), "A bandit's rows must all be terminated.")
        require(bool(step.episodes) == step.day_ended, "A bandit's episode must be its day.")


def _play_an_episode(env: Env, most: int) -> list[_Turn]:
    turns: list[_Turn] = []
    taken, ended = 0, False
    while not (ended and len(turns) >= _COMPARED) and taken != env.spec.length:
        require(
            ended or len(turns) < most,
            f"No step reported an episode in {most:,} steps of random play. Give each one that "
            "ends in Step.episodes, truncate long ones, or raise the check's `steps`.",
        )
        turns += _play(env, 1, len(turns))
        taken += len(turns[-1].observation)
        step = turns[-1].step
        # A recording reports no episodes, since their scores are not the agent's.
        ended |= any(step.terminated | step.truncated) if env.spec.recorded else bool(step.episodes)
    if env.spec.sequential:
        _check_boundaries(turns)
    return turns


def _check_boundaries(turns: list[_Turn]) -> None:
    last: dict[str, list[tuple[bytes, bytes]]] = {"terminated": [], "truncated": []}
    for (_, step), (after, _) in itertools.pairwise(turns):
        over = step.terminated | step.truncated
        led_to, observed = flat_rows(step.next_observation), flat_rows(after.values)
        require(
            np.array_equal(led_to[~over], observed[~over]),
            "Within an episode, a step's next_observation must be the next observation.",
        )
        for row in np.flatnonzero(over):
            pair = led_to[row].tobytes(), observed[row].tobytes()
            last["terminated" if step.terminated[row] else "truncated"].append(pair)
    moves = any(
        (flat_rows(seen.values) != flat_rows(step.next_observation)).any() for seen, step in turns
    )
    for how, pairs in last.items():
        # An episode may truly end at a fixed start, but not at the next of many starts.
        telling = len(set(pairs)) > 1 or (how == "truncated" and len(pairs) >= _NO_CHANCE)
        require(
            not (moves and telling and all(end == start for end, start in pairs)),
            f"When an episode is {how}, next_observation is what observe gives next. It must be "
            "the true last observation, and observe must then give the first of a new episode.",
        )


def _check_seeding(make: Callable[[], Env], turns: list[_Turn]) -> None:
    require_same(
        turns,
        _play(make(), len(turns)),
        "The same seed and actions gave other steps. Draw only from a generator made from `seed`.",
    )


def _check_state(make: Callable[[], Env], turns: list[_Turn]) -> None:
    """Restores states from within the first episode and past its end, and plays on from each."""
    first_end = next((n for n, turn in enumerate(turns) if turn.step.episodes), 0)
    for start in sorted({first_end // 2, min(first_end + 1, len(turns) - 1), len(turns) // 2}):
        env, fresh, rest = make(), make(), len(turns) - start
        _play(env, start)
        snapshot = Snapshot(env)
        require_same(turns[start:], _play(env, rest, start), "get_state changed how it plays.")
        snapshot.require_unchanged()
        fresh.set_state(snapshot.stored())
        require_same(
            turns[start:],
            _play(fresh, rest, start),
            "After set_state, a new env went on otherwise than the one that gave the state. "
            "The state must hold all that decides later steps, its generator's too.",
        )


def _check_spawn(make: Callable[[], Env], most: int) -> None:
    env = make()
    before = Snapshot(env).stored()
    with contextlib.closing(env.spawn(1)) as one, contextlib.closing(env.spawn(1)) as other:
        alone = one.spec.num_envs == 1 or not env.spec.sequential
        require(alone and one is not env, "spawn must give a separate env with num_envs=1.")
        require(one.spec.observation == env.spec.observation, "spawn changed the observations.")
        first = _play(one, 1)
        require_same(first, _play(other, 1), "spawn gave two envs that differ for one seed.")
        while not first[-1].step.episodes:
            require(len(first) < most, f"A spawned env ended no episode in {most:,} steps.")
            first += _play(one, 1, len(first))
    require_same(before, Snapshot(env).stored(), "Playing a spawned env changed the original.")
