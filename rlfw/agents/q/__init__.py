"""The Q-learner and the components that it is given."""
