# @package _global_
# Recurrent PPO on a CartPole whose velocities are hidden, so that the policy must remember.
defaults:
  - override /env: gym
  - override /agent: ppo

env:
  id: rlfw.envs.gym.hidden_velocities:CartPoleNoVelocity-v1
agent:
  recurrent: true
