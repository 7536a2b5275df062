"""Stable-Baselines3's side of a race. It runs in the peers' environment, without rlfw."""

import argparse

import ale_py
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks.turns import Player


def atari(flags: argparse.Namespace) -> DQN:
    """The work of `experiment=nature_dqn`."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    name = flags.task.title().replace("_", "")
    env = make_atari_env(f"{name}NoFrameskip-v4", n_envs=flags.envs, seed=0)
    optimizer = {
        "optimizer_class": torch.optim.RMSprop,
        "optimizer_kwargs": {"alpha": 0.95, "eps": 0.01, "centered": True},
    }
    return DQN(
        "CnnPolicy",
        VecFrameStack(env, 4),
        learning_rate=2.5e-4,
        buffer_size=100_000,
        learning_starts=flags.learning_starts,
        batch_size=32,
        # Counted in steps of all envs together.
        train_freq=1,
        gradient_steps=flags.envs // 4,
        target_update_interval=10_000,
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
        policy_kwargs={} if flags.adam else optimizer,
        seed=0,
        device="cpu",
    )


def cartpole(flags: argparse.Namespace) -> DQN:
    """The work of `experiment=cartpole`."""
    return DQN(
        "MlpPolicy",
        make_vec_env("CartPole-v1", n_envs=flags.envs, seed=0),
        learning_rate=2.3e-3,
        buffer_size=100_000,
        learning_starts=flags.learning_starts,
        batch_size=64,
        train_freq=256 // flags.envs,
        gradient_steps=128,
        target_update_interval=256,
        exploration_fraction=8000 / flags.steps,
        exploration_final_eps=0.04,
        policy_kwargs={"net_arch": [256, 256]},
        seed=0,
        device="cpu",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", help="cartpole, or a game such as battle_zone")
    for name in ("--envs", "--steps", "--learning-starts", "--warm-up"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--adam", action="store_true", help="its default optimizer, on Atari")
    flags = parser.parse_args()
    model = cartpole(flags) if flags.task == "cartpole" else atari(flags)
    player = Player(flags.warm_up, flags.steps)

    def advance(*_: object) -> bool:
        player.advance(model.num_timesteps)
        return True

    model.learn(flags.steps, callback=advance)


if __name__ == "__main__":
    main()
