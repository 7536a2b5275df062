"""Contextual bandit envs, whose expected rewards, and so whose regret, are known exactly."""
