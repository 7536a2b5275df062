"""Scores a policy on envs of its own."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

import numpy as np

from rlfw.core.protocols import Env, Policy
from rlfw.core.seeding import derive_seed
from rlfw.core.types import Decision, Episode, Observation

_SIDE_BY_SIDE = 16


def evaluation_seed(seed: int, step: int) -> int:
    return derive_seed(seed, "evaluation", step)


def evaluate(
    policy: Policy,
    task: Env,
    episodes: int,
    seed: int,
    poll: Callable[[], None] = lambda: None,
    spawn_first: Callable[[int], Env] | None = None,
) -> list[Episode]:
    """Plays each episode to its end on an env of its own, so that short ones are not favoured.

    `task` is left as it is. `poll` is called at each step, and may raise to end the evaluation.
    `spawn_first` stands in for `task.spawn` in the first episode.
    """

    def spawn(number: int) -> Env:
        make = spawn_first if spawn_first and not number else task.spawn
        return make(derive_seed(seed, number))

    width = _SIDE_BY_SIDE if task.spec.sequential and not task.spec.changing_arms else 1
    results: list[Episode] = []
    for first in range(0, episodes, width):
        with ExitStack() as stack:
            envs = [
                stack.enter_context(closing(spawn(number)))
                for number in range(first, min(first + width, episodes))
            ]
            results += _play_once(policy, envs, poll)
    return results


def _play_once(policy: Policy, envs: Sequence[Env], poll: Callable[[], None]) -> list[Episode]:
    playing = dict(enumerate(envs))
    finished: dict[int, Episode] = {}
    while playing:
        poll()
        observations = [env.observe() for env in playing.values()]
        values = np.concatenate([observation.values for observation in observations])
        actions = policy(Observation(values, observations[0].arms)).action
        for (number, env), action in zip(
            list(playing.items()), np.split(actions, len(playing)), strict=True
        ):
            if episodes := env.step(Decision(action)).episodes:
                finished[number] = episodes[0]
                del playing[number]
    return [finished[number] for number in range(len(envs))]
