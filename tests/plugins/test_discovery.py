import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.config.plugins import python_files, source_hash
from tests.plugins.making import from_the_docs, install, local, randomly, write

QUICK = ["run.steps=32", "eval.episodes=1", "tensorboard.enabled=false"]
SETTINGS = """
from dataclasses import dataclass
from rlfw.plugin import *
{decorator}
class Mine({base}):
    {field}
def register(registry):
    registry.add("agent", "first", print)
    registry.add("agent", "mine", print, Mine)
"""


def settings(field, base="AgentSettings", decorator="@dataclass(frozen=True, kw_only=True)"):
    return SETTINGS.format(field=field, base=base, decorator=decorator)


def adding(kind, name):
    return f"def register(registry): registry.add({kind!r}, {name!r}, print)"


def completed(cli, monkeypatch, line):
    monkeypatch.setenv("COMP_LINE", line)
    monkeypatch.setenv("COMP_POINT", str(len(line)))
    return cli("-sc", "query=bash").out.split()


def test_an_installed_plugin_shows_in_the_list_the_help_and_the_completion(cli, maze, monkeypatch):
    listed = cli("list").out
    for name in ("maze_env", "maze_buffer", "maze_agent", "maze_comparison"):
        (line,) = (line for line in listed.splitlines() if line.startswith(f"  {name} "))
        assert line.endswith("[plugin maze (rlfw-maze 1.0)]")
        assert name in cli("run", "--help").out
    assert completed(cli, monkeypatch, "rlfw run env=ma") == ["env=maze_env"]
    assert completed(cli, monkeypatch, "rlfw run -m agent=dqn,ma") == ["agent=dqn,maze_agent"]
    assert completed(cli, monkeypatch, "rlfw run env=maze_env env.le") == ["env.length="]


def test_components_and_trackers_show_there_too(cli, monkeypatch):
    from_the_docs("rlfw_plugins/boltzmann.py")
    from_the_docs("rlfw_plugins/to_csv.py")
    listed = cli("list").out
    assert f"boltzmann ({Path.cwd()}/rlfw_plugins/boltzmann.py)]" in listed
    assert "agent.softness=0.1" in listed
    assert "agent.exploration=boltzmann\n  run.trackers=csv" in cli("run", "--help").out
    assert completed(cli, monkeypatch, "rlfw run run.trackers=") == ["run.trackers=csv"]
    assert completed(cli, monkeypatch, "rlfw run agent.exploration=") == [
        "agent.exploration=boltzmann",
        "agent.exploration=epsilon_greedy",
    ]


@pytest.mark.slow
def test_plugins_are_discovered_without_tensorflow(maze):
    for name in ("advantage", "boltzmann", "to_csv", "pooled"):
        from_the_docs(f"rlfw_plugins/{name}.py")
    program = (
        "import sys, rlfw.cli.main as cli; cli.main(['list']); "
        "assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "maze_agent" in done.stdout
    assert "advantage" in done.stdout


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\nimport no_such", "No module named 'no_such', at {here}/rlfw_plugins/bad.py:1."),
        ("def register(:", "SyntaxError"),
        ("import sys; sys.exit(3)", "SystemExit: 3"),
        ("x = 1", "no function register(registry)"),
        (adding("agent", "dqn"), "The name agent=dqn is in use by rlfw"),
        (adding("env", "cartpole"), "The name env=cartpole is in use by rlfw"),
        (adding("loss", "huber"), "The name loss=huber is in use by rlfw"),
        (adding("tracker", "wandb"), "The name tracker=wandb is in use by rlfw"),
        (adding("agent", "fine"), "agent=fine is in use by the plugin a_good_one"),
        (adding("agnet", "mine"), "Did you mean agent?"),
        (adding("agent", "my agent"), "must be a letter, and then"),
        (settings("x: int = 1", decorator=""), "need the line @dataclass"),
        (settings("x: int = 1", base="EnvSettings"), "extends AgentSettings"),
        (settings("learning_rate = 0.5", base="DQNSettings"), "need a type for learning_rate"),
        (settings("x: tuple[int, float] = (1, 0.5)"), "Use bool, int, float, str"),
        (settings("x: int | float = 1"), "Use bool, int, float, str"),
        (settings("x: int"), "need a default for x"),
        (settings("name: str = ''"), "cannot have a field called name"),
        (settings("x: object = print"), "that YAML cannot hold"),
    ],
)
def test_a_broken_plugin_is_named_and_left_out_whole(capsys, source, cause):
    local("a_good_one", randomly("fine"))
    local("bad", source)
    registry, warning = default_registry(), capsys.readouterr().err
    assert warning.startswith(f"warning: The plugin bad ({Path.cwd()}/rlfw_plugins/bad.py) is")
    assert cause.format(here=Path.cwd()) in warning
    assert [part.name for part in registry if part.plugin] == ["fine"]


def test_the_refusal_of_a_broken_plugins_part_names_the_plugin(cli):
    local("bad", settings("x: int"))
    refused = cli("run", "agent=first")
    assert refused.status == 2
    assert "The plugin bad" in refused.err.partition("error:")[2]


def test_a_run_that_does_not_use_a_broken_plugin_works(train, site):
    install(site, "gone", "rlfw_gone:register")
    local("noisy", "print('hello')\n" + adding("agent", "noisy"))
    run = train("agent=random", "env=bandit", *QUICK)
    assert (run.status, run.summary["plugins"]) == (0, [])
    assert "plugin gone (rlfw-gone 1.0) is left out. ModuleNotFoundError" in run.err
    assert "hello" not in run.out


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("'rlfw_plugins._heavy:Agent'", "cannot be imported. ZeroDivisionError"),
        ("lambda: None", "cannot be called: too many positional arguments. Made as `Agent("),
        ("lambda *given: Half()", "lacks get_state, set_state, learn, policy, weights."),
        ("lambda *given: Heir()", "lacks get_state, set_state, act, learn, policy, weights."),
    ],
)
def test_a_part_that_cannot_be_built_names_its_plugin_and_leaves_no_folder(train, target, cause):
    local("_heavy", "1 / 0")
    local(
        "mine",
        f"""
        from rlfw.plugin import Agent
        class Half:
            def act(self, observation, step): ...
        class Heir(Agent): ...
        def register(registry):
            registry.add("agent", "mine", {target})
        """,
    )
    run = train("agent=mine", *QUICK)
    assert run.status == 2
    assert "agent=mine of the plugin mine (" in run.err
    assert cause in run.err
    assert not run.folder.exists()


def test_an_installed_plugin_may_not_hide_a_file_of_rlfws(site):
    write(site / "rlfw_hiding/__init__.py", "")
    write(site / "rlfw_hiding/experiments/cartpole.yaml", "seed: 5")
    install(site, "hiding", "rlfw_hiding")
    (problem,) = default_registry().problems
    assert "experiment=cartpole is in use by rlfw" in problem


def test_the_working_folders_yaml_is_found_whatever_its_path(cli, tmp_path, monkeypatch):
    (home := tmp_path / "it's ${a}, 100% [é]").mkdir()
    monkeypatch.chdir(home)
    write("conf/agent/nine.yaml", "# Nine steps.\ndefaults: [dqn, _self_]\nn_step: 9")
    write("experiments/mine.yaml", "defaults: [override /agent: nine]\nseed: 7")
    write("conf/agent/dqn.yaml", "n_step: 2")
    config = Composer(default_registry()).compose(["experiment=mine", "env=pong"]).config
    agent = config.agent.settings
    assert (config.seed, agent.n_step, agent.hidden_units) == (7, 9, (512,))
    listed = cli("list", "agents")
    assert f"Nine steps.  [{home}/conf]" in listed.out
    assert "dqn.yaml is left out, since rlfw has a file of that name" in listed.err


def test_an_edit_reaches_the_next_run_of_the_same_process():
    for name in ("aaa", "bbb"):
        local("mine", randomly(name))
        assert [part.name for part in default_registry() if part.plugin] == [name]


def test_a_plugins_hash_covers_the_plugins_that_it_imports_and_no_others():
    def hashes():
        return {plugin.name: plugin.sha256 for plugin in default_registry().plugins}

    local("child", "from .parent import register as _\n" + adding("agent", "child"))
    local("stranger", adding("agent", "stranger"))
    local("parent", adding("agent", "first"))
    before = hashes()
    local("parent", adding("agent", "second"))
    assert [name for name, now in hashes().items() if now != before[name]] == ["child", "parent"]


def test_a_file_that_python_or_hydra_would_pass_over_is_explained(cli):
    local("v1.2", "")
    local("folder/part", "")
    write("experiments/mine.yml", "seed: 1")
    refused = cli("run", "experiment=mine").err
    for cause in ("a name with a dot", "has no __init__.py", "only files that end in .yaml"):
        assert cause in refused


def test_a_daily_model_finds_its_plugin_from_elsewhere_and_says_if_it_changed(
    cli, tmp_path, monkeypatch
):
    source = """
    from rlfw.agents.bandit.settings import LinUCBSettings
    def register(registry):
        registry.add("agent", "mine", "rlfw.agents.bandit.linear:LinUCB", LinUCBSettings)
    """
    file = local("mine", source).resolve()
    write("log.csv", "x,action,propensity,reward\n" + "1,a,0.5,1\n2,b,0.5,0\n" * 5)
    assert cli("daily", "train", "model", "log.csv", "agent=mine").status == 0
    write("elsewhere/rows.csv", "x\n1\n")
    monkeypatch.chdir("elsewhere")
    file.write_text(file.read_text() + "# An edit.\n")
    acted = cli("daily", "act", "../model", "rows.csv", "-o", "out.csv")
    assert (acted.status, acted.err.count("mine.py) has changed")) == (0, 1)
    file.unlink()
    assert "which is missing" in cli("daily", "act", "../model", "rows.csv", "-o", "more.csv").err


def test_a_hash_counts_the_source_but_not_its_place_or_line_ends():
    write("a/p/x.py", "x = 1\n")
    write("b/p/notes.txt", "")
    Path("b/p/x.py").write_bytes(b"x = 1\r\n")
    assert source_hash(python_files([Path("a/p")])) == source_hash(python_files([Path("b/p")]))
    write("b/p/deep/y.py", "")
    assert source_hash(python_files([Path("a/p")])) != source_hash(python_files([Path("b/p")]))


def test_a_run_records_its_plugins_and_a_resume_says_which_is_missing(cli, train, maze):
    local("unused", randomly("unused"))
    run = train("env=maze_env", "agent=maze_agent", *QUICK)
    assert run.summary["plugins"] == [
        {
            "name": "maze",
            "origin": "rlfw-maze 1.0",
            "local": False,
            "sha256": source_hash(python_files([Path("site/rlfw_maze")])),
            "parts": ["env=maze_env", "buffer=maze_buffer", "agent=maze_agent"],
        }
    ]
    shutil.rmtree(maze)
    for command in ("resume", "eval"):
        refused = cli(command, str(run.folder))
        assert refused.status == 2
        assert "from the plugin maze (rlfw-maze 1.0), which is missing. Install it." in refused.err
    assert json.loads(cli("report", str(run.folder), "--json").out)


def test_a_resume_finds_a_local_plugin_from_elsewhere_and_says_if_it_changed(
    cli, train, tmp_path, monkeypatch
):
    file = local("mine", randomly("mine")).resolve()
    run = train("env=bandit", "agent=mine", *QUICK)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cli("resume", str(run.folder), "run.steps=64").err == ""
    assert run.summary["exact"]

    file.write_text(file.read_text() + "# An edit.\n")
    changed = cli("resume", str(run.folder), "run.steps=96")
    assert f"not exact. The plugin mine ({file}) has changed" in changed.err
    assert (run.summary["exact"], run.summary["steps"]) == (False, 96)

    file.write_text("def register(registry): pass")
    assert "has changed, and no longer adds it" in cli("resume", str(run.folder)).err
    file.unlink()
    assert "which is missing. Put it back" in cli("resume", str(run.folder)).err
