"""Runs an assembled loop to its end, with its metrics, evaluations and summary."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from rlfw.config.schema import Config
from rlfw.core.errors import TrainingError
from rlfw.core.seeding import derive_seed
from rlfw.core.specs import Sampling
from rlfw.core.state import weights_sha256
from rlfw.jobs.recorder import Recorder
from rlfw.runner.evaluation import evaluate
from rlfw.runner.loop import Loop, Tick
from rlfw.runner.memory import peak_rss_bytes
from rlfw.tracking.tracker import Tracker

_log = logging.getLogger(__name__)


class Training:
    def __init__(self, config: Config, loop: Loop, trackers: Sequence[Tracker]) -> None:
        self._config = config
        self._loop = loop
        self._recorder = Recorder(loop, trackers, config.run.log_every)
        self._eval_seconds = 0.0
        self._final_return: float | None = None

    def run(self, poll: Callable[[], None]) -> None:
        """`poll` is called between steps, and may raise to stop the run."""
        loop, steps, every = self._loop, self._config.run.steps, self._config.eval.every
        try:
            for tick in loop.run(steps):
                self._recorder.tick(tick)
                self._check_finite(tick)
                poll()
                if every and loop.steps % every < len(tick.step.action) and loop.steps < steps:
                    self._evaluate(poll)
        finally:
            self._recorder.flush()
        self._warn_of_missed_updates()
        self._final_return = self._evaluate(poll)

    def _check_finite(self, tick: Tick) -> None:
        for learned in tick.learned:
            if not math.isfinite(loss := learned.metrics.get("loss", 0.0)):
                raise TrainingError(
                    f"The loss is {loss} at step {self._loop.steps:,}. Lower agent.learning_rate, "
                    "and check that the env's rewards and observations are finite."
                )

    def _evaluate(self, poll: Callable[[], None]) -> float | None:
        loop, count = self._loop, self._config.eval.episodes
        if not count:
            return None
        started = time.perf_counter()
        seed = derive_seed(self._config.seed, "evaluation", loop.steps)
        try:
            episodes = evaluate(loop.agent.policy(seed), loop.env, count, seed, poll)
        finally:
            self._eval_seconds += time.perf_counter() - started
        mean = self._recorder.evaluation(episodes)
        _log.info(
            f"Evaluation at step {loop.steps:,}: mean return {mean:,.1f} over {count} episodes."
        )
        return mean

    def _warn_of_missed_updates(self) -> None:
        loop, schedule = self._loop, self._loop.demand.schedule
        if loop.buffer.sample_removes and loop.updates < loop.updates_due:
            _log.warning(
                f"This buffer gives each transition once, which left {loop.updates:,} of the "
                f"{loop.updates_due:,} updates that were due. buffer=uniform allows them all."
            )
        elif schedule and not loop.updates and len(loop.buffer):
            first = "the first day's end"
            if isinstance(schedule, Sampling):
                first = f"step {schedule.steps_of(0, 1)[0]:,} (see agent.learning_starts)"
            _log.warning(
                f"Nothing was learned: run.steps ends before the first update, at {first}."
            )

    def summary(self) -> dict[str, Any]:
        loop, seconds = self._loop, self._recorder.seconds
        regret = {"normalized_regret": loop.regret.normalized} if loop.regret else {}
        return {
            "steps": loop.steps,
            "frames": loop.steps * loop.env.spec.frames_per_step,
            "updates": loop.updates,
            "dropped_transitions": loop.buffer.dropped,
            "seconds": round(seconds, 3),
            "steps_per_second": round(loop.steps / (seconds - self._eval_seconds), 2),
            "eval_return": self._final_return,
            **regret,
            "weights_sha256": weights_sha256(loop.agent.weights()),
            "peak_rss_bytes": peak_rss_bytes(),
            "resumed_from": [],
        }
