"""The agents that learn a policy directly: PPO and SAC."""
