"""The programs in a release's docs, and the package that its `new-plugin` wrote, still work."""

import csv
import shutil
from pathlib import Path

import pytest

import rlfw
from rlfw.testing import check_agent, check_buffer, check_env
from tests.fakes import TINY_ATARI, TINY_DQN
from tests.pages import blocks, follow, type_in
from tests.plugins.making import install
from tests.release import behaviour

QUICKER = ["run.xla=false", "eval.episodes=0", "agent.updates_per_round=1", "buffer=deque"]


def programs(release, page):
    return [text for kind, text in blocks(release / f"docs/{page}.md") if kind == "python"]


def names_after(program):
    exec(program, names := {})
    return names


@pytest.mark.parametrize(
    "quicker", [QUICKER, pytest.param([], marks=pytest.mark.slow)], ids=["quicker", "as shown"]
)
def test_the_api_page_trains_extends_and_plays(release, capsys, monkeypatch, quicker):
    run = rlfw.run
    monkeypatch.setattr(rlfw, "run", lambda overrides: run([*overrides, *quicker]))
    (program,) = programs(release, "api")
    names = names_after(program)
    result = names["result"]
    assert (result.summary["steps"], result.summary["resumed_from"]) == (3008, [2000])
    assert f"{result.folder} " in capsys.readouterr().out
    assert min(names["returns"]) >= 8  # No pole falls sooner.
    assert (type(names["action"]), names["action"] in (0, 1)) == (int, True)


def test_the_probes_page_prints_its_match(release, capsys):
    names_after(*programs(release, "probes"))
    assert capsys.readouterr().out == "probe at sample, step 3: reward=nan\n"


@pytest.mark.slow_except(agent=["linucb"])
@pytest.mark.parametrize("agent", ["neural_bandit", "linucb"])
def test_the_serving_page_gives_a_phone_sport_in_python_and_as_an_export(release, cli, site, agent):
    """Its model and its readers are those of the daily page."""
    daily = blocks(release / "docs/daily.md")
    names_after(daily[0][1])
    assert type_in(f"{daily[1][1].strip()} agent={agent}", cli, site)

    in_python, saved_model = programs(release, "serving")
    names = names_after(in_python)
    choice = names["choice"]
    assert max(choice.probabilities, key=choice.probabilities.get) == "sport"
    assert (choice.propensity, choice.model_version) == (choice.probabilities[choice.action], 1)
    assert names["decisions"].column_names == ["action", "propensity", "model_version"]
    assert set(names["decisions"]["action"].to_pylist()) <= {"sport", "politics", "weather"}

    behaviour.command("export", "model", "-o", "served")
    expected = names["today"].act({"device": "phone", "age": 31}).probabilities
    names = names_after(saved_model)
    served = dict(zip(names["arms"], names["chances"], strict=True))
    assert served == pytest.approx(expected, abs=1e-4)


def test_the_plugins_pages_network_head_exploration_and_tracker_train_together(release):
    """Its agent, `advantage`, made one of the stored runs."""
    behaviour.write_plugins(release / "docs")
    pieces = ["agent.network=pooled", "agent.head=ensemble", "agent.exploration=boltzmann"]
    quick = ["run.steps=32", "eval.episodes=0", "run.xla=false", *TINY_ATARI, *TINY_DQN]
    result = rlfw.run(["env=pong", *pieces, "agent.softness=2", "run.trackers=csv", *quick])
    assert result.summary["updates"] == 2
    assert {one["name"] for one in result.summary["plugins"]} == {"pooled", "boltzmann", "to_csv"}
    written = list(csv.reader((result.folder / "metrics.csv").read_text().splitlines()))
    assert len(written) == sum(map(len, result.metrics))


def test_a_package_from_new_plugin_conforms_and_learns(release, site):
    shutil.copytree(release / "maze/src/rlfw_maze", site / "rlfw_maze")
    install(site, "maze", "rlfw_maze:register")
    check_env("maze_env")
    check_buffer("maze_buffer")
    check_agent("maze_agent", "env=maze_env", steps=200)
    parts = ["env=maze_env", "agent=maze_agent", "run.steps=4000", "eval.episodes=2"]
    assert rlfw.run(parts).summary["eval_return"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("page", "count"), [("plugins", 4), ("probes", 2)])
def test_the_commands_of_a_page_work(release, cli, site, monkeypatch, page, count):
    monkeypatch.syspath_prepend(Path.cwd())
    assert follow(release / f"docs/{page}.md", cli, site) == count
