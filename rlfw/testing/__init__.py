"""Conformance checks for an env, a buffer or an agent. Each raises AssertionError with the cause.

A part is named as on the command line, and may be followed by overrides.
"""

from rlfw.testing._agents import check_agent
from rlfw.testing._buffers import check_buffer
from rlfw.testing._envs import check_env

__all__ = ["check_agent", "check_buffer", "check_env"]
