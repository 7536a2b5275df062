import dataclasses

import pytest

from rlfw.agents.q.settings import DQNSettings
from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.config.registry import CHOICES
from rlfw.config.schema import resolve
from rlfw.core.errors import UsageError
from rlfw.core.settings import setting
from rlfw.storage.run_folder import to_yaml

COMPOSER = Composer(default_registry())


def config(*overrides, composer=COMPOSER):
    return composer.compose(overrides).config


def with_files(folder, files, registry=None):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return Composer(registry or default_registry(), extra_folder=folder)


@pytest.mark.parametrize(
    ("overrides", "agent", "buffer"),
    [
        (["env=breakout"], "dqn", "uniform"),
        (["env=bandit"], "neural_bandit", "uniform"),
        (["env=bandit", "agent=random"], "random", "deque"),
        (["env=bandit", "agent=dqn", "buffer=fifo"], "dqn", "fifo"),
        (["+experiment=daily_bandit", "agent=random"], "random", "deque"),
    ],
)
def test_an_env_picks_its_agent_and_the_agent_its_buffer_unless_told(overrides, agent, buffer):
    choices = COMPOSER.compose(overrides).choices
    assert (choices["agent"], choices["buffer"]) == (agent, buffer)


def test_the_command_line_beats_the_experiment_which_beats_the_tuning():
    def rate(*overrides):
        return config(*overrides).agent.settings.learning_rate

    assert rate("env=cartpole") == DQNSettings().learning_rate != rate("env=pong")
    assert rate("env=pong", "experiment=nature_dqn") == 2.5e-4
    assert rate("agent.learning_rate=0.5", "env=pong", "experiment=nature_dqn") == 0.5


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("env=breakout", ["env=atari", "env.game=breakout"]),
        ("env=pong", ["env=atari", "env.game=pong"]),
        ("env=cartpole", ["env=gym", "env.id=CartPole-v1"]),
    ],
)
def test_a_named_env_equals_its_long_form(short, long):
    assert config(short) == config(*long)


@pytest.mark.parametrize(
    "text",
    [
        "defaults: [dqn, _self_]\nlearning_rate: 0.125",
        "# @package _global_\ndefaults: [dqn, _self_]\nagent: {learning_rate: 0.125}",
    ],
)
def test_a_users_variant_gets_the_tunings_of_dqn_under_its_own_values(tmp_path, text):
    composer = with_files(tmp_path, {"agent/mine.yaml": text})
    assert config("env=pong", "agent=mine", composer=composer) == config(
        "env=pong", "agent.learning_rate=0.125"
    )


def test_a_registered_part_comes_in_by_the_same_door_as_the_built_in_ones(tmp_path):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Mine(DQNSettings):
        temperature: float = setting(0.03, "How soft.")

    registry = default_registry()
    registry.add("agent", "mine", "nowhere:Mine", Mine)
    text = "# @package _global_\ndefaults:\n- /schema/agent/mine\n- optional /tuned/dqn: ${kind}"
    composer = with_files(tmp_path, {"agent/mine.yaml": text}, registry)
    settings = config(
        "env=pong", "agent=mine", "agent.temperature=2", composer=composer
    ).agent.settings
    assert vars(settings) == vars(config("env=pong").agent.settings) | {"temperature": 2.0}
    with pytest.raises(ValueError, match="agent=mine is in use"):
        registry.add("agent", "mine", "elsewhere:Mine", Mine)


@pytest.mark.slow_except(
    option=["experiment=cartpole", "experiment=pong_fast", "env=logs", "agent=rainbow"]
)
@pytest.mark.parametrize(
    "option", [f"{group}={name}" for group in CHOICES for name in COMPOSER.options(group)]
)
def test_every_shipped_option_composes_and_survives_being_saved(option):
    composed = config(option)
    assert resolve(composed.to_dict(), COMPOSER.registry) == composed


def test_nature_dqn_has_the_papers_values():
    nature = config("experiment=nature_dqn")
    agent = nature.agent.settings
    assert (agent.batch_size, nature.buffer.settings.capacity, agent.target_every) == (
        32,
        10**6,
        10_000,
    )
    assert (agent.train_every, agent.learning_starts, agent.epsilon_end, agent.epsilon_steps) == (
        4,
        50_000,
        0.1,
        10**6,
    )
    assert (agent.optimizer, agent.optimizer_epsilon, agent.double, agent.n_step) == (
        "rmsprop",
        0.01 / 32**2,
        False,
        1,
    )
    assert nature.env.settings.protocol == "nature"


def test_dopamine_dqn_has_dopamines_values():
    dopamine = config("experiment=dopamine_dqn").to_dict()
    published = {
        "env": {"protocol": "sticky"},
        "buffer": {"name": "uniform", "capacity": 10**6},
        "agent": {"learning_rate": 6.25e-5, "optimizer_epsilon": 1.5e-4, "loss": "squared"}
        | {"learning_starts": 20_000, "target_every": 8000, "train_every": 4, "batch_size": 32}
        | {"epsilon_end": 0.01, "epsilon_steps": 250_000, "n_step": 1, "double": False},
    }
    for section, values in published.items():
        assert {key: dopamine[section][key] for key in values} == values


def test_a_key_that_a_config_lacks_takes_its_default():
    saved = config("env=cartpole").to_dict()
    del saved["agent"]["n_step"], saved["eval"]
    assert resolve(saved, COMPOSER.registry) == config("env=cartpole")


def test_the_quick_tests_cache_gives_what_hydra_does(monkeypatch):
    overrides = ["agent.n_step=2", "env=pong", "launcher=parallel", "hydra.launcher.n_jobs=3"]
    COMPOSER.draft([*overrides, "agent.double=false"])
    cached = COMPOSER.draft(overrides)
    monkeypatch.undo()
    assert cached == COMPOSER.draft(overrides)


def test_a_broken_yaml_file_is_the_users_mistake(tmp_path):
    with pytest.raises(UsageError, match=r"mine\.yaml"):
        config("agent=mine", composer=with_files(tmp_path, {"agent/mine.yaml": "a: [1"}))


def test_a_broken_primary_config_is_named(tmp_path):
    (tmp_path / "config.yaml").write_text("a: [1")
    with pytest.raises(UsageError, match=r"config\.yaml"):
        config(composer=Composer(default_registry(), tmp_path))


def test_a_users_buffer_gets_the_tuned_capacity_unless_it_sets_its_own(tmp_path):
    files = {
        "buffer/packed.yaml": "defaults: [uniform, _self_]\ncompress: true",
        "buffer/tiny.yaml": "defaults: [uniform, _self_]\ncapacity: 5000",
    }
    composer = with_files(tmp_path, files)
    capacities = [
        config("env=pong", f"buffer={name}", composer=composer).buffer.settings.capacity
        for name in ("packed", "tiny")
    ]
    assert capacities == [1_000_000, 5000]


def test_an_experiment_runs_with_another_agent_in_place_of_its_own():
    assert (
        config("experiment=nature_dqn", "agent=random").env == config("experiment=nature_dqn").env
    )
    with pytest.raises(UsageError, match="n_step is not a setting of agent=random"):
        config("experiment=nature_dqn", "agent=random", "agent.n_step=2")


def test_a_protocol_on_the_command_line_replaces_what_a_saved_one_filled_in(tmp_path):
    (tmp_path / "config.yaml").write_text(to_yaml(config("env=pong").to_dict()))
    overrides = ["env.protocol=nature", "env.noop_max=7"]
    assert config(*overrides, composer=Composer(default_registry(), tmp_path)) == config(
        "env=pong", *overrides
    )


@pytest.mark.parametrize(
    ("typed", "folder"),
    [
        ("2026_12_25", "2026_12_25"),
        ("1e3", "1e3"),
        ("out/${hydra:runtime.choices.env}", "out/cartpole"),
    ],
)
def test_a_folders_name_is_kept_as_it_was_typed(typed, folder):
    assert config(f"run.dir={typed}").run.dir == folder


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# @package experiment\nseed: 1", "must start with the line"),
        ("# @package _global_\nhydra: {sweep: {dir: out}}", "Set run.dir"),
    ],
)
def test_an_experiment_that_would_not_do_what_it_says_is_refused(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        config("experiment=mine", composer=with_files(tmp_path, {"experiment/mine.yaml": text}))


@pytest.mark.parametrize(
    ("start", "encoding"),
    [
        ("", "utf-8"),
        ("---\n# @package _global_\n", "utf-8"),
        ("# Café\n# @package _global_\n", "cp1252"),
        ("# @package _global_\r\n", "utf-8-sig"),
        ("# @package _global_\n", "utf-16"),
    ],
)
def test_an_experiment_is_read_however_its_editor_saved_it(tmp_path, start, encoding):
    composer = with_files(tmp_path, {"experiment/mine.yaml": ""})
    text = start + "defaults:\n  - override /env: pong\nseed: 7\n"
    (composer.extra_folder / "experiment/mine.yaml").write_bytes(text.encode(encoding))
    mine = config("experiment=mine", composer=composer)
    assert (mine.env.settings.game, mine.seed) == ("pong", 7)


def test_a_value_in_an_unknown_code_page_is_refused(tmp_path):
    composer = with_files(tmp_path, {"experiment/mine.yaml": ""})
    (composer.extra_folder / "experiment/mine.yaml").write_bytes(b"run: {dir: caf\xe9}")
    with pytest.raises(UsageError, match=r"mine\.yaml .* Save it as UTF-8"):
        config("experiment=mine", composer=composer)
