"""Reads logs of events, in which each decision has its own features and arms.

These are Vowpal Wabbit's text formats, and the DSJSON of Personalizer and of `rlfw daily serve`.
"""
