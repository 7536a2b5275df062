"""Finds out what `wandb.mode=auto` would do, without the network and without writing a file."""

import os
from urllib.parse import urlsplit

from rlfw.debug.doctor.child import Facts, ask
from rlfw.debug.doctor.findings import Check, Problem
from rlfw.debug.doctor.repairs import repair, version
from rlfw.private_apis import wandb_global_settings, wandb_is_logged_in

_MODES = {"online": "logs online", "offline": "logs offline", "disabled": "logs nothing"}


def check_wandb(seconds: float) -> Check:
    answer = ask(_probe, seconds=seconds, environment={"WANDB_ERROR_REPORTING": "false"})
    facts = dict(answer.facts)
    if failure := answer.failure:
        message = f"wandb does not load: {failure.detail}."
        problem = Problem("broken_package", message, repair("wandb", failure), "warn")
        return Check("wandb", "runs go on without W&B", [problem])
    if "bad_settings" in facts:
        message = f"W&B refuses these settings: {facts['bad_settings']}. Look at its variables."
        problem = Problem("wandb_settings", message, "env | grep -o '^WANDB_[A-Z_]*'", "warn")
        return Check("wandb", "runs go on without W&B", [problem])

    chosen, logged_in = facts.pop("mode"), facts["logged_in"]
    auto = "offline" if chosen == "online" and not logged_in else chosen
    summary = (
        f"{version('wandb')}, {'logged in' if logged_in else 'not logged in'} to {facts['host']}; "
        f"wandb.mode=auto {_MODES.get(auto, f'means {auto}')}"
    )
    problems = []
    if refusal := facts.pop("bad_login", None):
        command = "unset WANDB_API_KEY" if "WANDB_API_KEY" in refusal else "wandb login --relogin"
        problems.append(
            Problem("wandb_login", f"The login is unusable: {refusal}", command, "warn")
        )
    elif chosen == "online" and not logged_in:
        problems.append(Problem("wandb_login", "To see runs on the web, log in.", "wandb login"))
    if chosen != "online":
        source = "WANDB_MODE" if facts["mode_from_environment"] else "W&B's settings file"
        summary += f", as {source} says"
    return Check("wandb", summary, problems, facts | {"auto": auto})


def _probe() -> Facts:
    """An error's own words are passed on only where they cannot quote the key."""
    from wandb.errors import AuthenticationError

    try:
        settings = wandb_global_settings()
    except Exception as error:
        fields = [str(each["loc"][0]) for each in getattr(error, "errors", list)() if each["loc"]]
        fields += ["api_key"] * ("API key" in str(error))
        yield {"bad_settings": ", ".join(fields) or type(error).__name__}
        return
    yield {
        "mode": settings.mode,
        "mode_from_environment": bool(os.environ.get("WANDB_MODE")),
        "host": urlsplit(settings.base_url).hostname,
        "logged_in": False,
    }
    try:
        yield {"logged_in": wandb_is_logged_in(settings.base_url)}
    except Exception as error:
        safe = isinstance(error, AuthenticationError)
        yield {"bad_login": str(error) if safe else f"{type(error).__name__}."}
