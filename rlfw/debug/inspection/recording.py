"""What a checkpoint notes down so that it can be inspected without its env or its network."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np

from rlfw.core.extensions import Described, Transparent
from rlfw.core.observers import Observer, RunView
from rlfw.core.protocols import Policy
from rlfw.core.specs import Continuous, Discrete, Draining, MultiDiscrete
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Arms, Array, Observation, named_arrays

PREFIX = "inspect"
MEMORY = "agent/memory"

_SEARCHED_ROWS = 4096
_BLOCK_BYTES = 2**21

_log = logging.getLogger(__name__)


class InspectionRecorder(Observer):
    """Adds the specs and the scores of a few stored rows to each checkpoint. It changes no part."""

    state_prefix = PREFIX

    def __init__(self, run: RunView) -> None:
        self._run = run

    def get_state(self) -> State:
        entries: State = {}
        try:
            entries.update(_entries(self._run))
        except Exception:  # Any part may be a plugin, and the checkpoint matters more than this.
            _log.debug("The checkpoint lacks some of what rlfw inspect shows.", exc_info=True)
        return entries


def _entries(run: RunView) -> Iterator[tuple[str, object]]:
    env, buffer, spec, size = run.env, run.buffer, run.env.spec, len(run.buffer)
    arrays, discrete = named_arrays("", spec.observation), isinstance(spec.action, Discrete)
    shapes = {name: [int(size) for size in one.shape] for name, one in arrays.items()}
    facts = {
        "observation_shape": shapes.pop("", []),
        "named_shapes": shapes,
        "num_actions": spec.num_actions if discrete and not spec.changing_arms else None,
        "num_envs": spec.num_envs,
        "sequential": spec.sequential,
        "n_step": run.demand.n_step,
        "discount": run.demand.discount,
        "drains": isinstance(run.demand.schedule, Draining),
    }
    yield "facts", facts
    if isinstance(spec.action, Continuous):
        yield "action_bounds", np.array([spec.action.low, spec.action.high], np.float32)
    elif isinstance(spec.action, MultiDiscrete):
        yield "action_bounds", np.outer([0, 1], np.subtract(spec.action.counts, 1))
    if isinstance(env, Described) and (names := env.describe().actions):
        yield "action_names", [str(name) for name in names]

    policy = run.agent.policy(0)

    def scored(
        kind: str, positions: list[int], seen: Observation, action: Array, features: Array | None
    ) -> Iterator[tuple[str, object]]:
        if spec.changing_arms:
            features = features if spec.arm_features else None
            scores = _of_arms_taken(policy, seen.values, action, features)
        else:
            scores = policy(seen).scores
        if scores is not None:
            yield f"{kind}/scores", np.asarray(scores, np.float32).reshape(len(positions), -1)
            yield f"{kind}/positions", positions

    if size and isinstance(buffer, Transparent):
        positions = rows_to_show(size, _newest_blocks(buffer, size, spec.observation_bytes))
        batch = buffer.peek(*positions)
        state = {name: one for name, one in batch.extras.items() if name == "memory"}
        seen = Observation(batch.observation, policy_state=state)
        yield from scored("buffer", positions, seen, batch.action, batch.arm_features)
    memory = section(MEMORY, prefixed("agent", run.agent.get_state()))
    if len(reward := memory.get("reward", ())):
        positions = rows_to_show(len(reward), [(0, np.asarray(reward), np.zeros(0, bool))])
        context, *rest = (memory[name][positions] for name in ("context", "action", "arm_features"))
        yield from scored("memory", positions, Observation(context), *rest)


def _newest_blocks(
    buffer: Transparent, size: int, row_bytes: int
) -> Iterator[tuple[int, Array, Array]]:
    rows = min(_SEARCHED_ROWS, max(1, _BLOCK_BYTES // max(1, row_bytes)))
    for end in range(size, max(0, size - _SEARCHED_ROWS), -rows):
        start = max(0, end - rows)
        batch = buffer.peek(*range(start, end))
        yield start, batch.reward, batch.terminated | batch.truncated


def _of_arms_taken(
    policy: Policy, values: Array, action: Array, features: Array | None
) -> Array | None:
    """Scores each row's own arm, `[rows, 1]`: a row does not say which others were on offer."""
    scores = []
    for row in range(len(action)):
        one = slice(row, row + 1)
        own = None if features is None else features[one]
        arms = Arms(ids=action[one], available=np.ones((1, 1), bool), features=own)
        if (score := policy(Observation(values[one], arms)).scores) is None:
            return None
        scores.append(score)
    return np.concatenate(scores)


SHOWN = 16


def rows_to_show(size: int, blocks: Iterable[tuple[int, Array, Array]]) -> list[int]:
    """Picks evenly spaced positions, ascending, with a reward and an episode's end if any exist.

    A block is its first position, its rewards, and which of its rows end an episode. Blocks are
    read only until both are found.
    """
    rewarded: list[int] = []
    ending: list[int] = []
    for start, reward, ended in blocks:
        if not rewarded and reward.any():
            rewarded = [start + int(np.abs(reward).argmax())]
        if not ending and ended.any():
            ending = [start + int(np.flatnonzero(ended)[-1])]
        if rewarded and ending:
            break
    spread = np.linspace(0, size - 1, min(size, SHOWN)).round().astype(int).tolist()
    chosen = {*rewarded, *ending}
    # Each takes the place of its nearest neighbour, so that a network always gets one batch size.
    for position in sorted(chosen, key=lambda position: position not in spread):
        spread.pop(int(np.abs(np.array(spread) - position).argmin()))
    return sorted(chosen.union(spread))
