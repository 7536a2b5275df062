"""`env=logs`."""

import json

import pytest

from tests.daily.logs import BY_ID, DATED, LINEAR, NEURAL, day, weights, without, write

RUN = ("env=logs", "env.path=logs", *DATED)


@pytest.fixture(autouse=True)
def _logs(_scratch_working_folder):
    for number in (1, 2, 3):
        write(f"logs/{number}.csv", day(number, 300))


@pytest.mark.slow_except(agent=[LINEAR])
@pytest.mark.parametrize("agent", [LINEAR, NEURAL])
def test_it_learns_what_daily_train_learns_and_gives_its_estimates(train, daily, agent):
    settings = (*agent, "agent.discount=0.9", "buffer.capacity=200")
    run = train(*RUN, *settings)
    days = daily("train", "m", "logs", *DATED, *settings)["days"]
    assert (run.summary["steps"], run.summary["weights_sha256"]) == (900, weights("m"))
    returns = [row["train/return"] for row in run.rows("train/return")]
    assert run.summary["dr_reward"] == pytest.approx(sum(returns) / 900)
    assert run.rows("train/dr_reward")[-1]["train/dr_reward"] == run.summary["dr_reward"]
    assert returns[2] / 300 == pytest.approx(days[2]["estimate"]["dr"]["value"], abs=0.1)


@pytest.mark.slow
def test_a_sweep_ranks_agents_by_the_doubly_robust_reward(cli):
    assert cli("run", "-m", *RUN, "agent=random,linucb", "buffer=deque", "run.dir=s").status == 0
    (ranking,) = json.loads(cli("report", "s", "--json").out)["rankings"]
    assert (ranking["objective"], ranking["higher_is_better"]) == ("dr_reward", True)
    assert "linucb" in json.dumps(ranking["settings"][0])


def test_it_joins_late_rewards(train):
    rows = day(1, 24) + day(2, 24)
    write("log.csv", without(rows, "reward"))
    write("clicks.csv", [{"id": row["id"]} for row in rows[:7]])
    paths = ("env.path=log.csv", "env.rewards_path=clicks.csv")
    run = train("env=logs", *paths, *BY_ID, *LINEAR, "rewards.window_hours=6")
    assert run.summary["estimates"]["logged"]["value"] == pytest.approx(7 / 42)


def test_without_propensities_it_trains_and_says_that_it_cannot_rank(train):
    run = train(*RUN, *LINEAR, "columns.propensity=null")
    assert (run.status, run.summary["dr_reward"]) == (0, None)
    assert "no propensities" in run.err


def test_a_resume_refuses_other_rows(train, cli):
    run = train(*RUN, *LINEAR, "run.steps=400")
    write("logs/3.csv", day(3, 299))
    assert "not what this run was trained on" in cli("resume", str(run.folder), "run.steps=800").err


def test_another_env_refuses_its_keys(train):
    assert "settings of env=logs alone" in train("env=news", "columns.action=a").err
