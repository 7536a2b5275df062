"""A plugin of parts that each have one fault, and the sound ones that they are made from."""

import dataclasses

import numpy as np

from rlfw import UsageError
from rlfw.plugin import (
    AgentSettings,
    ArraySpec,
    Decision,
    Demand,
    EnvSpec,
    Episode,
    Learned,
    Observation,
    RingBuffer,
    RingBufferSettings,
    Sampling,
    Step,
)


class Walk:
    length = 7

    def __init__(self, settings, seed, rows=2):
        self.spec = EnvSpec(observation=ArraySpec((2,)), num_actions=2, num_envs=rows)
        self.rng, self.time = np.random.default_rng(seed), 0
        self.place = np.zeros((rows, 2), np.float32)

    def observe(self):
        return Observation(self.place.copy())

    def step(self, decision):
        rows, self.time = len(self.place), self.time + 1
        self.place += self.rng.random(self.place.shape, np.float32)
        last, over = self.place.copy(), self.time % self.length == 0
        self.place *= not over
        return Step(
            action=decision.action,
            propensity=decision.propensity_or_nan(),
            reward=np.ones(rows, np.float32),
            terminated=np.zeros(rows, bool),
            truncated=np.full(rows, over),
            next_observation=last,
            episodes=(Episode(self.length, self.length),) * rows * over,
        )

    def spawn(self, seed):
        return type(self)(None, seed, rows=1)

    def get_state(self):
        return {"place": self.place.copy(), "time": self.time, "rng": self.rng.bit_generator.state}

    def set_state(self, state):
        self.place, self.time = state["place"], state["time"]
        self.rng.bit_generator.state = state["rng"]

    def close(self):
        pass


class WrongShape(Walk):
    def __init__(self, *given):
        super().__init__(*given)
        self.spec = dataclasses.replace(self.spec, observation=ArraySpec((3,)))


class Unseeded(Walk):
    def __init__(self, settings, seed):
        super().__init__(settings, None)


class ForgetsItsGenerator(Walk):
    def set_state(self, state):
        self.place, self.time = state["place"], state["time"]


class HidesTheLastObservation(Walk):
    def step(self, decision):
        return dataclasses.replace(super().step(decision), next_observation=self.place.copy())


class SharesItsArray(Walk):
    def observe(self):
        return Observation(self.place)


class NeverEnds(Walk):
    length = 10**9


class SpawnsItself(Walk):
    def spawn(self, seed):
        return self


class HoldsAnObject(Walk):
    def get_state(self):
        return {"rng": self.rng}


class IgnoresItsSeed(Walk):
    def __init__(self, settings, seed):
        super().__init__(settings, 0)


class ReportsTuples(Walk):
    def step(self, decision):
        return dataclasses.replace(super().step(decision), episodes=((1.0, 7),))


class OneStep(RingBuffer):
    def __init__(self, settings, env, demand, seed):
        if demand.n_step > 1:
            raise UsageError("Set agent.n_step=1.")
        super().__init__(settings, env, demand, seed)


class DropsPropensities(RingBuffer):
    def sample(self, batch_size):
        return dataclasses.replace(super().sample(batch_size), propensity=None)


class IgnoresNStep(RingBuffer):
    def __init__(self, settings, env, demand, seed):
        super().__init__(settings, env, dataclasses.replace(demand, n_step=1), seed)


class StopsAtTruncation(RingBuffer):
    def drain(self):
        batch = super().drain()
        return dataclasses.replace(batch, discount=batch.discount * ~batch.truncated)


class UnseededBuffer(RingBuffer):
    def choose(self, count, rng):
        return super().choose(count, np.random.default_rng())


class Counts(RingBuffer):
    calls = 0

    def choose(self, count, rng):
        self.calls += 1
        return np.full(count, self.calls)


class OffByOne(RingBuffer):
    def choose(self, count, rng):
        return np.full(count, len(self))


class Learns(AgentSettings):
    def demand(self, env):
        return Demand(schedule=Sampling(batch_size=4, every=16))


class Counter:
    def __init__(self, settings, env, seed, device):
        self.rng, self.count = np.random.default_rng(seed), np.zeros(1)

    def act(self, observation, step):
        return Decision(self.rng.integers(2, size=len(observation)))

    def learn(self, batch, steps):
        self.count += len(steps)
        return Learned(len(steps))

    def policy(self, seed):
        return lambda observation: Decision(np.zeros(len(observation), int))

    def weights(self):
        return {"count": self.count.copy()}

    def get_state(self):
        return {"count": self.count.copy(), "rng": self.rng.bit_generator.state}

    def set_state(self, state):
        self.count, self.rng.bit_generator.state = state["count"], state["rng"]


class OutOfRange(Counter):
    def act(self, observation, step):
        return Decision(np.full(len(observation), 2))


class UnseededAgent(Counter):
    def __init__(self, settings, env, seed, device):
        super().__init__(settings, env, None, device)


class ForgetsItsCount(Counter):
    def set_state(self, state):
        self.rng.bit_generator.state = state["rng"]


class EvaluatesWithItsGenerator(Counter):
    def policy(self, seed):
        return lambda observation: self.act(observation, 0)


class SharesItsState(Counter):
    def get_state(self):
        return super().get_state() | {"count": self.count}


class Diverges(Counter):
    def weights(self):
        return {"count": self.count * np.nan}


class ForgetsARarePeriod(Counter):
    updates = 0

    def learn(self, batch, steps):
        self.updates += 1
        self.count *= self.updates % 100 != 0
        return super().learn(batch, steps)


class LacksAMethod(Counter):
    weights = property()


def register(registry):
    for name, part in globals().items():
        if isinstance(part, type) and part.__module__ == __name__:
            if issubclass(part, Walk):
                registry.add("env", name, part)
            elif issubclass(part, RingBuffer):
                registry.add("buffer", name, part, RingBufferSettings)
            elif issubclass(part, Counter):
                registry.add("agent", name, part, Learns)
