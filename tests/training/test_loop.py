import threading

import numpy as np
import pytest

from rlfw.agents.q.family import dqn
from rlfw.core.errors import NotRestoredError
from rlfw.core.specs import Demand, Device, Draining, Sampling
from rlfw.core.types import Arms, Observation, Step
from rlfw.envs.atari import AtariEnv
from rlfw.envs.bandit.settings import SyntheticBanditSettings
from rlfw.envs.bandit.synthetic import SyntheticBandit
from rlfw.envs.settings import AtariSettings
from rlfw.training import schedules
from rlfw.training.trainer import Trainer
from tests.fakes import BUFFERS, CounterEnv, Listener, make_buffer, tiny_dqn_settings, vector_spec


def run(env, steps, schedule, buffer="deque", capacity=1000, agent=None, **demand):
    demand = Demand(schedule=schedule, **demand)
    loop = Trainer(
        env, make_buffer(buffer, env.spec, capacity, demand), agent or Listener(), demand
    )
    list(loop.run(steps))
    return loop


@pytest.mark.parametrize("n_step", [1, 3])
def test_an_episode_of_t_steps_gives_t_transitions_and_none_into_a_reset(n_step):
    batch = run(CounterEnv(2, 5), 20, None, n_step=n_step).buffer.drain()
    assert sorted(batch.observation.ravel()) == sorted([0, 1] * 5 + [0, 1, 2, 3, 4] * 2)
    np.testing.assert_array_equal(batch.next_observation - batch.observation, batch.reward[:, None])


@pytest.mark.slow_except(num_envs=[3])
@pytest.mark.parametrize("num_envs", [1, 3, 16])
def test_the_updates_and_target_syncs_do_not_depend_on_the_number_of_envs(num_envs):
    env = CounterEnv(*[5] * num_envs)
    settings = tiny_dqn_settings(
        learning_starts=20, train_every=4, updates_per_round=2, target_every=12
    )
    agent = dqn(settings, env.spec, 0, Device(xla=False))
    loop = run(env, 96, settings.demand(env.spec).schedule, agent=agent)
    # Rounds at 24, 28, ... 96, and syncs at 24, 36, ... 96.
    assert (loop.updates, agent.target_syncs) == (38, 7)


def test_a_round_is_one_call_unless_that_would_take_too_much_memory(monkeypatch):
    sampling = Sampling(batch_size=2, every=4, updates=3)
    assert run(CounterEnv(5), 8, sampling).agent.steps == [[4, 4, 4], [8, 8, 8]]
    monkeypatch.setattr(schedules, "_BURST_BYTES", 2 * 2 * 4)
    assert run(CounterEnv(5), 8, sampling).agent.steps == [[4, 4], [4], [8, 8], [8]]


def test_updates_that_fall_due_before_the_buffer_has_anything_are_made_later():
    loop = run(CounterEnv(9), 5, Sampling(batch_size=1), n_step=3)
    assert loop.agent.steps == [[1, 2, 3], [4], [5]]


def test_a_loop_that_is_restored_without_its_buffer_refills_it_before_it_learns():
    sampling = Sampling(batch_size=1, every=2, starts=4)
    saved, resumed = run(CounterEnv(5), 10, sampling), run(CounterEnv(5), 0, sampling)
    saved.agent.get_state, resumed.agent.set_state = dict, lambda state: None
    assert resumed.restore(saved.get_state(), None) == [
        "The buffer starts empty, and learning waits 4 steps for it."
    ]
    list(resumed.run(18))
    assert resumed.agent.steps == [[16], [18]]


def test_updates_that_are_due_in_the_very_first_step_are_made():
    assert run(CounterEnv(5, 5, 5), 3, Sampling(batch_size=1)).updates == 3


def test_on_a_bandit_a_sampling_agent_sees_the_day_that_has_just_ended():
    env = SyntheticBandit(SyntheticBanditSettings(day_size=10), seed=0)
    loop = run(env, 20, Sampling(batch_size=500, every=10))
    assert [len(set(batch.reward)) for batch in loop.agent.batches] == [10, 20]


def test_on_fifo_a_sampling_agent_gets_the_whole_batches_that_are_there():
    loop = run(CounterEnv(100), 40, Sampling(batch_size=8, every=2), buffer="fifo")
    assert (loop.updates, loop.schedule.updates_due) == (4, 20)
    assert np.concatenate([b.observation for b in loop.agent.batches]).ravel().tolist() == list(
        range(32)
    )


def test_a_draining_agent_gets_each_rollout():
    loop = run(CounterEnv(3, 3), 18, Draining(every=6))
    assert loop.agent.steps == [[6], [12], [18]]
    assert [len(batch) for batch in loop.agent.batches] == [6, 6, 6]


def test_a_bandit_that_is_extended_from_within_a_batch_learns_when_a_longer_run_does():
    def learned_at(*stops):
        env = SyntheticBandit(SyntheticBanditSettings(num_envs=100, day_size=10_000), 0)
        trainer = run(env, 0, Draining(every=150))
        for stop in stops:
            list(trainer.run(stop))
        return trainer.agent.steps

    assert learned_at(170, 600) == learned_at(600) == [[200], [300], [500], [600]]


def test_rollouts_that_a_small_buffer_cuts_short_are_reported():
    warning = run(CounterEnv(5), 12, Draining(every=6), capacity=4).schedule.missed_updates()
    assert warning == "buffer.capacity=4 cut the rollouts of 6 steps short."


def test_a_draining_agent_loses_nothing_to_a_small_buffer():
    loop = run(CounterEnv(3, 6), 60, Draining(), capacity=7, n_step=2)
    assert loop.buffer.dropped == 0
    assert sum(map(len, loop.agent.batches)) + len(loop.buffer) == 60


@pytest.mark.slow_except(name=["deque"])
@pytest.mark.parametrize("name", BUFFERS)
def test_a_sampled_stack_is_one_that_the_agent_acted_on(name):
    class Watcher(Listener):
        def act(self, observation, step):
            decision = super().act(observation, step)
            decision.action[:] = (step + np.arange(2)) % 3 + 1
            acted_on.update(zip(map(bytes, observation.values), decision.action, strict=True))
            return decision

    acted_on = set()
    env = AtariEnv(AtariSettings(num_envs=2, protocol="nature", max_frames=200), seed=0)
    loop = run(
        env, 300, Sampling(batch_size=4, every=4), name, capacity=50, agent=Watcher(), n_step=3
    )
    sampled = [
        pair
        for b in loop.agent.batches
        for pair in zip(map(bytes, b.observation), b.action, strict=True)
    ]
    assert len(sampled) > 250
    assert set(sampled) <= acted_on


def test_a_replayed_logs_action_propensity_and_arm_features_reach_the_agent():
    class Log:
        spec = vector_spec(sequential=False, changing_arms=True, arm_features=1, num_envs=1)

        def observe(self):
            arms = Arms(
                ids=np.array([0, 40]),
                available=np.ones((1, 2), bool),
                features=np.float32([[0.5], [4.5]]),
            )
            return Observation(np.zeros((1, 1), np.float32), arms)

        def step(self, decision):
            one = np.ones(len(decision.action))
            return Step(
                action=np.full(len(one), 40),
                propensity=one / 4,
                reward=one,
                terminated=one > 0,
                truncated=one < 0,
                next_observation=one[:, None],
                day_ended=True,
            )

    (batch,) = run(Log(), 1, Draining()).agent.batches
    assert (batch.action.tolist(), batch.propensity.tolist(), batch.arm_features.tolist()) == (
        [40],
        [0.25],
        [[4.5]],
    )


def test_an_episode_that_a_resume_could_not_restore_is_followed_by_a_first_step():
    class Unrepeatable(CounterEnv):
        def set_state(self, state):
            raise NotRestoredError("It starts afresh.")

    saved, resumed = (run(Unrepeatable(9), steps, Draining(every=4)) for steps in (2, 0))
    saved.agent.get_state, resumed.agent.set_state = dict, lambda state: None
    assert resumed.restore(saved.get_state(), saved.buffer.get_state()) == ["It starts afresh."]
    list(resumed.run(4))
    (rollout,) = resumed.agent.batches
    assert rollout.observation.ravel().tolist() == [0, 1, 0, 1]
    assert rollout.first.tolist() == [True, False, True, False]


def test_the_agent_learns_while_the_envs_step():
    learning = threading.Event()

    class Waiting(CounterEnv):
        def step(self, decision):
            if self.observe().values[0, 0] == 1:  # The first step with a transition to learn from.
                assert learning.wait(60)
            return super().step(decision)

    class Telling(Listener):
        def learn(self, batch, steps):
            learning.set()
            return super().learn(batch, steps)

    assert run(Waiting(9), 2, Sampling(batch_size=1, starts=1), agent=Telling()).updates == 1
