"""The agents that learn a policy directly: PPO, SAC and behaviour cloning."""
