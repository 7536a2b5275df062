"""`rlfw doctor`: what this machine has, what is wrong with it, and what to type."""

import argparse
import json
import math

from rlfw.core.errors import TrainingError, UsageError
from rlfw.debug.doctor.checks import run_checks
from rlfw.debug.doctor.findings import Check, Problem, failures, text, to_document


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "rlfw doctor",
        description="Check versions, ROMs, memory, the W&B login and devices. If TensorFlow sees "
        "no GPU, say why, and what to type.",
        epilog="The exit status is 1 if something that training needs is broken. No GPU is needed.",
    )
    flag = parser.add_argument
    flag("--json", action="store_true", help="print one JSON document")
    flag(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=120,
        help="how long a check may take before it counts as hung (default: %(default)s)",
    )
    flags = parser.parse_args(arguments)
    if not 0 < flags.timeout < math.inf:
        raise UsageError(f"--timeout {flags.timeout:g} must be a number of seconds above 0.")

    checks = run_checks(flags.timeout)
    checks = [*checks, *([] if failures(checks) else _plugins())]
    print(json.dumps(to_document(checks), indent=2) if flags.json else text(checks), flush=True)
    if broken := failures(checks):
        raise TrainingError(f"Training needs what failed above: {', '.join(broken)}.")
    if not flags.json:
        print("\nrlfw can train here.")


def _plugins() -> list[Check]:
    from rlfw.config.discovery import default_registry  # Here, since the rest needs no library.

    registry = default_registry(quiet=True)
    problems = [Problem("plugin_left_out", text, severity="warn") for text in registry.problems]
    names = ", ".join(f"{plugin.name} ({plugin.origin})" for plugin in registry.plugins)
    return [Check("plugins", names or "None in use.", problems)]
