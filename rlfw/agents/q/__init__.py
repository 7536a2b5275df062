"""The Q-learner and the pieces that it is given."""
