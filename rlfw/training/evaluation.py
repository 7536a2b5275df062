"""Scores a policy on envs of its own, during a run and after it."""

import logging
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from rlfw.config.schema import Config
from rlfw.core.errors import counted
from rlfw.core.observers import Observer, Tick
from rlfw.core.protocols import Env, Policy
from rlfw.core.seeding import derive_seed
from rlfw.core.state import State
from rlfw.core.types import Array, Decision, Episode, Observation, Step, Values, map_arrays
from rlfw.training.checkpointing import Checkpointer
from rlfw.training.episodes import EpisodeTracker
from rlfw.training.metrics import MetricsLogger
from rlfw.training.signals import Poll
from rlfw.training.trainer import Trainer

Recorder = Callable[[int, Observation, Step], None]
"""Takes an episode's number, and one of its steps."""

_SIDE_BY_SIDE = 16

_log = logging.getLogger(__name__)


class Evaluator(Observer):
    """Evaluates the policy periodically and at the end.

    What is due follows from the state alone, so a resume makes up an evaluation that was cut short.
    """

    def __init__(
        self,
        config: Config,
        trainer: Trainer,
        metrics: MetricsLogger,
        checkpointer: Checkpointer,
        poll: Poll,
    ) -> None:
        self._settings, self._seed, self._last_step = config.eval, config.seed, config.run.steps
        self._trainer, self._metrics, self._checkpointer = trainer, metrics, checkpointer
        self._poll, self._stop_at = poll, config.run.stop_at
        self._fine_tunes, self._finished = config.run.init_from is not None, False
        self._evaluated_step = 0
        self._mean_return: float | None = None
        self.seconds = 0.0

    def on_start(self) -> None:
        self._evaluate_if_due()

    def on_tick(self, tick: Tick) -> None:
        self._evaluate_if_due()

    def on_finish(self) -> None:
        if not self._is_evaluated:
            self._evaluate()
        self._finished = True

    @property
    def _is_evaluated(self) -> bool:
        return self._mean_return is not None and self._evaluated_step == self._trainer.steps

    def _evaluate_if_due(self) -> None:
        step, every = self._trainer.steps, self._settings.every
        if not every or step >= self._last_step:
            return
        # A fine-tuned run's curve starts at what its parent scores on the new task.
        first = self._fine_tunes and self._mean_return is None
        if first or step // every > self._evaluated_step // every:
            self._evaluate()
        goal, mean = self._stop_at, self._mean_return
        if goal is not None and mean is not None and self._is_evaluated and mean >= goal:
            _log.info(f"The evaluation at step {step:,} has reached run.stop_at={goal:g}.")
            self.stops_for = "run.stop_at"

    def _evaluate(self) -> None:
        trainer, count = self._trainer, self._settings.episodes
        if not count:
            return
        started, seed = time.perf_counter(), evaluation_seed(self._seed, trainer.steps)
        try:
            policy = trainer.agent.policy(seed)
            episodes = evaluate(policy, trainer.env, count, seed, self._between_steps)
        finally:
            self.seconds += time.perf_counter() - started

        for episode in episodes:
            self._metrics.log({"eval/return": episode.score, "eval/length": episode.length})
        mean = statistics.fmean(episode.score for episode in episodes)
        info = self._metrics.info_means("eval", episodes)
        self._metrics.log({"eval/mean_return": mean, "eval/episodes": count, **info})
        self._evaluated_step, self._mean_return = trainer.steps, mean
        self._checkpointer.offer_best(mean)
        played = counted(count, "episode")
        shown = f"{mean:.3g}" if 0 < abs(mean) < 10 else f"{mean:,.1f}"
        _log.info(f"Evaluation at step {trainer.steps:,}: mean return {shown} over {played}.")

    def _between_steps(self) -> None:
        """Keeps signals and timed checkpoints working through a long evaluation."""
        self._poll()
        self._checkpointer.save_if_due()

    def summary(self) -> dict[str, Any]:
        final = self._finished and self._is_evaluated
        return {"eval_return": self._mean_return if final else None}

    def get_state(self) -> State:
        return {
            "evaluated_step": self._evaluated_step,
            "eval_return": self._mean_return,
            "eval_seconds": self.seconds,
        }

    def set_state(self, state: State) -> None:
        self._evaluated_step, self._mean_return = state["evaluated_step"], state["eval_return"]
        self.seconds = state["eval_seconds"]


def evaluation_seed(seed: int, step: int) -> int:
    return derive_seed(seed, "evaluation", step)


def evaluate(
    policy: Policy,
    task: Env,
    episodes: int,
    seed: int,
    poll: Callable[[], None] = lambda: None,
    spawn_first: Callable[[int], Env] | None = None,
    record: Recorder | None = None,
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
            envs = {
                number: stack.enter_context(closing(spawn(number)))
                for number in range(first, min(first + width, episodes))
            }
            results += _play_once(policy, envs, poll, record)
    return results


def _play_once(
    policy: Policy, envs: Mapping[int, Env], poll: Callable[[], None], record: Recorder | None
) -> list[Episode]:
    """Plays one episode on each env, with one call to the policy for a step of them all."""
    playing = {number: (env, EpisodeTracker(env.spec)) for number, env in envs.items()}
    finished: dict[int, Episode] = {}
    while playing:
        poll()
        observations = [tracker.annotate(env.observe()) for env, tracker in playing.values()]
        decision, rows = policy(_joined(observations)), len(observations[0])
        for place, (number, (env, tracker)) in enumerate(list(playing.items())):
            own = slice(place * rows, (place + 1) * rows)
            step = env.step(Decision(decision.action[own]))
            tracker.advance(step, {name: one[own] for name, one in decision.policy_state.items()})
            if record:
                record(number, observations[place], step)
            if step.episodes:
                finished[number] = step.episodes[0]
                del playing[number]
    return [finished[number] for number in envs]


def _joined(observations: Sequence[Observation]) -> Observation:
    def concatenated(*arrays: Array) -> Array:
        return np.concatenate(arrays)

    def column(name: str) -> Values:
        return map_arrays(concatenated, *(getattr(one, name) for one in observations))

    # Envs whose arms change are played one at a time.
    arms = observations[0].arms
    mask = None if observations[0].action_mask is None else column("action_mask")
    return Observation(column("values"), arms, column("first"), column("policy_state"), mask)
