"""The parts that come with rlfw: each a class, its settings, and a line that names them."""

from rlfw.agents.bandit.settings import (
    LinearTSSettings,
    LinUCBSettings,
    NeuralBanditSettings,
    TFAgentsSettings,
)
from rlfw.agents.policy.settings import BCSettings, PPOSettings, SACSettings
from rlfw.agents.q.settings import (
    CQLSettings,
    DQNSettings,
    MunchausenSettings,
    PQNSettings,
    QRDQNSettings,
    RainbowSettings,
)
from rlfw.agents.settings import RandomSettings, ScriptedSettings
from rlfw.buffers.settings import DequeSettings, FifoSettings, PrioritizedSettings, UniformSettings
from rlfw.config.registry import Registry
from rlfw.envs.bandit.log_settings import LogsSettings
from rlfw.envs.bandit.settings import NewsSettings, SyntheticBanditSettings, WheelSettings
from rlfw.envs.bandit.table_settings import (
    ClassificationSettings,
    MushroomSettings,
    StatlogSettings,
)
from rlfw.envs.settings import AtariSettings, DatasetSettings, GymSettings


def register(registry: Registry) -> None:
    add = registry.add
    add("env", "atari", "rlfw.envs.atari:AtariEnv", AtariSettings)
    add("env", "gym", "rlfw.envs.gym.env:GymEnv", GymSettings)
    add("env", "dataset", "rlfw.envs.dataset.env:DatasetEnv", DatasetSettings)
    add("env", "bandit", "rlfw.envs.bandit.synthetic:SyntheticBandit", SyntheticBanditSettings)
    add("env", "news", "rlfw.envs.bandit.news:News", NewsSettings)
    add("env", "wheel", "rlfw.envs.bandit.wheel:Wheel", WheelSettings)
    add("env", "classification", "rlfw.envs.bandit.tables:Classification", ClassificationSettings)
    add("env", "statlog", "rlfw.envs.bandit.tables:Statlog", StatlogSettings)
    add("env", "mushroom", "rlfw.envs.bandit.tables:Mushroom", MushroomSettings)
    add("env", "logs", "rlfw.envs.bandit.logs:Logs", LogsSettings)

    add("buffer", "uniform", "rlfw.buffers.uniform:UniformBuffer", UniformSettings)
    add("buffer", "fifo", "rlfw.buffers.fifo:FifoBuffer", FifoSettings)
    add("buffer", "deque", "rlfw.buffers.deque:DequeBuffer", DequeSettings)
    add("buffer", "prioritized", "rlfw.buffers.prioritized:PrioritizedBuffer", PrioritizedSettings)

    add("agent", "dqn", "rlfw.agents.q.family:dqn", DQNSettings)
    add("agent", "qr_dqn", "rlfw.agents.q.family:qr_dqn", QRDQNSettings)
    add("agent", "rainbow", "rlfw.agents.q.family:rainbow", RainbowSettings)
    add("agent", "munchausen", "rlfw.agents.q.family:munchausen", MunchausenSettings)
    add("agent", "pqn", "rlfw.agents.q.family:pqn", PQNSettings)
    add("agent", "ppo", "rlfw.agents.policy.ppo:PPO", PPOSettings)
    add("agent", "sac", "rlfw.agents.policy.sac:SAC", SACSettings)
    add("agent", "bc", "rlfw.agents.policy.bc:BC", BCSettings)
    add("agent", "cql", "rlfw.agents.q.family:cql", CQLSettings)
    add("agent", "neural_bandit", "rlfw.agents.bandit.neural:NeuralBandit", NeuralBanditSettings)
    add("agent", "linucb", "rlfw.agents.bandit.linear:LinUCB", LinUCBSettings)
    add("agent", "linear_ts", "rlfw.agents.bandit.linear:LinearTS", LinearTSSettings)
    add("agent", "tf_agents", "rlfw.agents.bandit.adapter:TFAgentsBandit", TFAgentsSettings)
    add("agent", "random", "rlfw.agents.random:RandomAgent", RandomSettings)
    add("agent", "scripted", "rlfw.agents.scripted:ScriptedAgent", ScriptedSettings)
