"""Says in plain words what is odd about rows that break no invariant."""

from collections.abc import Iterator, Sequence

import numpy as np

from rlfw.core.errors import counted, listed
from rlfw.debug.inspection.findings import Remark, Sample, Statistics
from rlfw.debug.inspection.subject import Subject
from rlfw.debug.inspection.tally import Tally

# Fewer rows can be all alike by chance.
_LEAST_ROWS = 50
_ONE_ACTION_SHARE = 0.95
_ROWS_PER_ACTION = 20
_SAME_SCORE = 1e-6


def remarks(
    kind: str, tally: Tally, samples: Sequence[Sample], subject: Subject
) -> Iterator[Remark]:
    counts, statistics = tally.counts, tally.statistics()
    if counts["rows"] < _LEAST_ROWS:
        return
    rewards, ends = statistics.rewards, counts["terminated"] + counts["truncated"]
    if rewards and rewards.low == rewards.high == 0:
        yield Remark(
            "no_reward",
            f"There is no reward in the {kind}, so no action looks better than another. Explore "
            "for longer, or check that the env pays any.",
        )
    elif rewards and rewards.low == rewards.high and not (subject.sequential and ends):
        yield Remark(
            "same_reward",
            f"Every reward is {rewards.low:g}, so no action looks better than another.",
        )
    if not counts["varied"]:
        yield Remark(
            "same_observation",
            "Every observation is the same, so the agent cannot tell one state from another. "
            "Check the env and its preprocessing.",
        )
    elif subject.sequential and not counts["moved"] and ends < counts["rows"]:
        yield Remark(
            "no_movement",
            "Every next observation equals its observation. The env may be returning one array "
            "that it changes in place.",
        )
    elif _scores_are_flat(samples):
        yield Remark(
            "same_scores",
            "The agent scores different observations the same, so it ignores its input. Its "
            "units may have died: try a lower agent.learning_rate.",
        )
    # A bandit's encoded rows often have a column that is never used.
    if subject.sequential and tally.changing.any() and not tally.changing.all():
        still = [f"observation{index}" for index in np.argwhere(~tally.changing).tolist()]
        yield Remark("constant_inputs", f"These inputs never change: {listed(still, 5)}.")
    if subject.sequential and not ends:
        yield Remark("no_ending", f"No episode ends in the {kind}.")
    yield from _on_actions(statistics, counts["rows"])


def _scores_are_flat(samples: Sequence[Sample]) -> bool:
    scored = [sample for sample in samples if len(sample.scores) > 1]
    seen = (({**one.vectors, **one.pictures}).get("observation") for one in scored)
    observations = [observation for observation in seen if observation is not None]
    if all(np.array_equal(one, observations[0]) for one in observations):
        return False
    scores = np.array([list(sample.scores.values()) for sample in scored])
    # An agent that has learned nothing yet may score everything 0.
    return bool(scores.any() and np.allclose(scores, scores[0], rtol=_SAME_SCORE, atol=0))


def _on_actions(statistics: Statistics, rows: int) -> Iterator[Remark]:
    actions = statistics.actions
    top = max(actions, key=lambda use: use.count)
    unused = [use.name for use in actions if not use.count]
    if top.count >= _ONE_ACTION_SHARE * rows:
        yield Remark(
            "one_action",
            f"Action {top.name} is {top.count / rows:.0%} of all, so little can be learned about "
            "the others. Unless it is the best one, explore more.",
        )
    elif unused and rows >= _ROWS_PER_ACTION * len(actions):
        yield Remark(
            "unused_actions", f"No row has {counted(len(unused), 'action')}: {listed(unused, 5)}."
        )
