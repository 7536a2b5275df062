import dataclasses

import numpy as np
import pytest

from rlfw.agents.q.family import pqn
from rlfw.agents.q.rollouts import RolloutEpochs
from rlfw.agents.q.settings import PQNSettings
from rlfw.agents.rollouts import lambda_returns, shuffled_rows
from rlfw.core.specs import Device
from tests.fakes import batch, vector_spec


@pytest.mark.parametrize(
    ("decay", "middle", "expected"),
    [
        (0.0, (0.5, False), [1 + 4, 2 + 8, 4 + 16]),
        (1.0, (0.5, False), [1 + 6, 2 + 10, 20]),
        (0.5, (0.5, False), [1 + (8 + 11) / 4, 2 + (16 + 20) / 4, 20]),
        (0.5, (0.0, True), [1 + (8 + 2) / 4, 2, 20]),
        (0.5, (0.5, True), [1 + (8 + 10) / 4, 2 + 8, 20]),
    ],
    ids=["one step", "whole", "mixed", "terminated", "truncated"],
)
def test_lambda_returns_are_those_worked_by_hand(decay, middle, expected):
    columns = [1.0, 2, 4], [0.5, middle[0], 0.5], [8.0, 16, 32], [False, middle[1], False]
    returns = lambda_returns(*(np.array(column)[:, None] for column in columns), decay)
    assert returns.ravel().tolist() == expected


def test_each_epoch_has_every_row_once_with_the_return_of_its_own_env():
    settings = PQNSettings(batch_size=4, epochs=2, trace_decay=1)
    rows = batch(np.arange(6)[:, None], action=0, reward=[1, 10, 1, 10, 1, 10], discount=1.0)
    rows = dataclasses.replace(rows, next_observation=np.float32([[2], [3], [4], [5], [100], [0]]))
    plan = RolloutEpochs(settings, vector_spec(num_envs=2))
    epochs = list(plan(rows, np.array([6]), lambda x: x.values, np.random.default_rng(0)))
    for shuffled, steps in epochs:
        counted = shuffled.weight == 1
        pairs = zip(shuffled.observation[counted, 0], shuffled.reward[counted], strict=True)
        assert sorted(pairs) == list(enumerate([103, 30, 102, 20, 101, 10]))
        assert (steps.tolist(), shuffled.weight.tolist().count(0)) == ([6, 6], 2)
    assert (epochs[0][0].observation != epochs[1][0].observation).any()


def test_a_return_does_not_reach_into_an_episode_that_began_without_an_end_before_it():
    rows = batch(np.array([[1], [0]]), action=0, reward=[1, 50], discount=1.0)
    rows = dataclasses.replace(
        rows, next_observation=np.float32([[2], [1]]), first=np.array([False, True])
    )
    plan = RolloutEpochs(PQNSettings(batch_size=2, epochs=1, trace_decay=1), vector_spec())
    ((shuffled, _),) = plan(rows, np.array([2]), lambda x: x.values, np.random.default_rng(0))
    assert sorted(shuffled.reward) == [1 + 2, 50 + 1]


def test_a_return_bootstraps_from_the_best_next_action():
    rows = batch([[0, 0]], action=0, reward=1, discount=0.5, next_observation=[[2, 10]])
    plan = RolloutEpochs(PQNSettings(batch_size=1, epochs=1), vector_spec(2))
    ((shuffled, _),) = plan(rows, np.array([1]), lambda x: x.values, np.random.default_rng(0))
    assert shuffled.reward.tolist() == [1 + 0.5 * 10]


def test_pqn_keeps_no_target_network():
    agent = pqn(PQNSettings(hidden_units=(4,)), vector_spec(), 0, Device(xla=False))
    assert {name.split("/")[0] for name in agent.variables} == {"online", "optimizer"}


def test_sequences_keep_one_envs_steps_in_order_and_cover_the_rollout_once():
    rows, weight = shuffled_rows(10, 2, length=2, batch_size=8, rng=np.random.default_rng(0))
    assert sorted(rows[weight == 1]) == list(range(10))
    (starts, seconds), (_, real) = (x.reshape(-1, 2, 4).swapaxes(0, 1) for x in (rows, weight))
    assert (seconds - starts)[real == 1].tolist() == [2] * 4
