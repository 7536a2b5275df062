"""Stable-Baselines3's or SBX's PPO or SAC, with the settings of an rlfw config.

It runs in the peers' environment, without rlfw. It plays its side of a race, or prints a score.
"""

import argparse
import importlib
import json
from typing import Any

import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.turns import Player


def ppo_arguments(agent: dict[str, Any], num_envs: int) -> dict[str, Any]:
    return {
        "n_steps": agent["train_every"] // num_envs,
        "n_epochs": agent["epochs"],
        "gae_lambda": agent["trace_decay"],
        "clip_range": agent["clip"],
        "ent_coef": agent["entropy_weight"],
        "vf_coef": agent["value_weight"],
        "max_grad_norm": agent["max_gradient_norm"],
    }


def sac_arguments(agent: dict[str, Any], num_envs: int) -> dict[str, Any]:
    return {
        "learning_starts": agent["learning_starts"],
        "tau": agent["target_rate"],
        "ent_coef": f"auto_{agent['initial_temperature']}",
        "n_steps": agent["n_step"],
        # It counts a step of all envs as one.
        "train_freq": 1,
        "gradient_steps": num_envs * agent["updates_per_round"] // agent["train_every"],
    }


def make_model(library: str, config: dict[str, Any]) -> Any:
    agent, num_envs, steps = config["agent"], config["env"]["num_envs"], config["run"]["steps"]
    env = VecNormalize(
        make_vec_env(config["env"]["id"], n_envs=num_envs, seed=1000 * config["seed"]),
        norm_obs=agent["normalize_observations"],
        norm_reward=agent["normalize_rewards"],
        gamma=agent["discount"],
    )

    def learning_rate(share_left: float) -> float:
        decayed = min(1, (1 - share_left) * steps / agent["decay_steps"])
        return float(agent["learning_rate"] * (1 - decayed * (1 - agent["decay_to"])))

    own = {"ppo": ppo_arguments, "sac": sac_arguments}[agent["name"]](agent, num_envs)
    return getattr(importlib.import_module(library), agent["name"].upper())(
        "MlpPolicy",
        env if env.norm_obs or env.norm_reward else env.venv,
        learning_rate=learning_rate if agent["decay_to"] < 1 else agent["learning_rate"],
        batch_size=agent["batch_size"],
        gamma=agent["discount"],
        policy_kwargs={"net_arch": agent["hidden_units"]},
        seed=config["seed"],
        device="cpu",
        **own,
    )


def score(model: Any, config: dict[str, Any]) -> float:
    """The greedy policy's mean return, with one episode on each of some new envs."""
    episodes = config["eval"]["episodes"]
    env = make_vec_env(config["env"]["id"], n_envs=episodes, seed=10**6 + 1000 * config["seed"])
    if (trained := model.get_vec_normalize_env()) and trained.norm_obs:
        env = VecNormalize(env, training=False, norm_reward=False)
        env.obs_rms = trained.obs_rms
    return float(evaluate_policy(model, env, episodes, deterministic=True)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["stable_baselines3", "sbx"])
    parser.add_argument("config", type=json.loads)
    parser.add_argument("--warm-up", type=int, help="race from this step, and give no score")
    flags = parser.parse_args()
    model, steps = make_model(flags.library, flags.config), flags.config["run"]["steps"]
    if flags.warm_up is None:
        torch.set_num_threads(1)
        print(score(model.learn(steps), flags.config))
        return
    player = Player(flags.warm_up, steps)

    def advance(*_: object) -> bool:
        player.advance(model.num_timesteps)
        return True

    model.learn(steps, callback=advance)


if __name__ == "__main__":
    main()
