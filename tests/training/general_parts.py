"""A plugin with all that the core's types allow, and with no more methods than the loop needs."""

import dataclasses

import numpy as np

from rlfw import UsageError
from rlfw.buffers.records import batch_of, columns_of
from rlfw.core.specs import Continuous
from rlfw.plugin import (
    AgentSettings,
    ArraySpec,
    Decision,
    Demand,
    Draining,
    EnvSpec,
    Episode,
    Learned,
    Observation,
    Step,
)

LENGTH = 3


class Slider:
    """Named arrays in, a bounded vector out. An episode has three steps, and pays the action."""

    def __init__(self, settings, seed, num_envs=2):
        observation = {"time": ArraySpec((), "int64"), "place": ArraySpec((2,))}
        action = Continuous((0.0, -1.0), (9.0, 1.0))
        self.spec = EnvSpec(observation=observation, action=action, num_envs=num_envs)
        self.time, self.score = np.arange(num_envs), np.zeros(num_envs)

    def observe(self):
        place = np.float32(np.stack([self.time, self.score], axis=1))
        return Observation({"time": self.time.copy(), "place": place})

    def step(self, decision):
        reward = decision.action[:, 0]
        self.time, self.score = self.time + 1, self.score + reward
        reached, over = self.observe().values, self.time == LENGTH
        episodes = tuple(Episode(float(score), LENGTH) for score in self.score[over])
        self.time[over], self.score[over] = 0, 0
        return Step(
            action=decision.action,
            propensity=decision.propensity_or_nan(),
            reward=reward,
            terminated=over,
            truncated=np.zeros_like(over),
            next_observation=reached,
            episodes=episodes,
        )

    def spawn(self, seed):
        return Slider(None, seed, num_envs=1)

    def close(self):
        pass

    def get_state(self):
        return {"time": self.time.copy(), "score": self.score.copy()}

    def set_state(self, state):
        self.time, self.score = state["time"].copy(), state["score"].copy()


@dataclasses.dataclass(frozen=True, kw_only=True)
class CountingSettings(AgentSettings):
    def demand(self, env):
        return Demand(schedule=Draining(every=8))


class Counting:
    """Counts an episode's steps in its policy state, and learns how many episodes began."""

    def __init__(self, settings, env, seed, device):
        self.begun = 0

    def act(self, observation, step=None):
        count = observation.policy_state.get("count", np.zeros(len(observation))) + 1
        action = np.float32(np.stack([count, 0 * count], axis=1))
        return Decision(action, policy_state={"count": count})

    def learn(self, batch, steps):
        rollout = batch.time_major(2)
        assert rollout.observation["place"].shape == rollout.action.shape == (4, 2, 2)
        self.begun += int(rollout.first.sum())
        return Learned(1, {"begun": self.begun})

    def policy(self, seed):
        return self.act

    def weights(self):
        return {"begun": np.array(self.begun)}

    def get_state(self):
        return {"begun": self.begun}

    def set_state(self, state):
        self.begun = state["begun"]


class Plain:
    """A buffer with the required members alone."""

    def __init__(self, settings, env, demand, seed):
        if demand.n_step > 1:
            raise UsageError("It has no n-step returns.")
        self.capacity, self.discount, self.columns = settings.capacity, demand.discount, {}
        self.rng = np.random.default_rng(seed)

    def __len__(self):
        return len(self.columns.get("reward", ()))

    def add(self, transitions):
        new = columns_of(transitions)
        new["discount"] = np.float32(self.discount * ~transitions.terminated)
        for name, rows in new.items():
            self.columns[name] = np.concatenate([self.columns.get(name, rows[:0]), rows])
            self.columns[name] = self.columns[name][-self.capacity :]

    def sample(self, batch_size):
        rows = self.rng.integers(len(self), size=batch_size)
        return batch_of({name: column[rows] for name, column in self.columns.items()})

    def drain(self):
        columns, self.columns = self.columns, {}
        return batch_of(columns)

    def get_state(self):
        return self.columns | {"rng": self.rng.bit_generator.state}

    def set_state(self, state):
        self.columns = {name: state[name] for name in state if name != "rng"}
        self.rng.bit_generator.state = state["rng"]


def register(registry):
    registry.add("env", "slider", Slider)
    registry.add("agent", "counting", Counting, CountingSettings)
    registry.add("buffer", "plain", Plain)
