"""The process that holds the W&B client for one run. `rlfw.tracking.wandb` starts and feeds it.

It reads the settings, then rows, then the outcome. If its input just ends, the run was killed.
"""

import contextlib
import importlib
import json
import logging
import os
import shlex
import signal
import sys
from pathlib import Path
from typing import Any


def main() -> None:
    # A scheduler signals every process of a job, and the run still has its last rows to send.
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    importlib.import_module("wandb")  # While the run is still starting.
    messages = (json.loads(line) for line in sys.stdin if line.endswith("\n"))
    if not (settings := next(messages, None)):
        return
    run = _start(settings)
    # Never `log(step=)`: it drops the steps that a resume takes again.
    run.define_metric("step", hidden=True)
    run.define_metric("*", step_metric="step")
    for message in messages:
        if "outcome" in message:
            _finish(run, message["outcome"])
            return
        run.log(message["row"])
    _finish(run, {"summary": {"status": "interrupted"}})


def _send_log(level: int, text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(sys.stdout.fileno(), f"\n{json.dumps({'rlfw': [level, text]})}\n".encode())


def _start(settings: dict[str, Any]) -> Any:
    import wandb

    from rlfw.private_apis import wandb_is_logged_in

    mode = wandb.setup().settings.mode if settings["mode"] == "auto" else settings["mode"]
    if mode != "online":
        return _init(settings, mode)
    try:
        if wandb_is_logged_in(wandb.setup().settings.base_url):
            run = _init(settings, "online")
            _send_log(logging.INFO, f"W&B: {run.url}")
            return run
        if settings["mode"] == "online":
            _send_log(logging.WARNING, "W&B is offline, since you are not logged in: wandb login")
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2]
        _send_log(logging.WARNING, f"W&B is offline, since it could not start online. {cause}")
        wandb.teardown()  # Or the run's id would stay in use.
    return _init(settings, "offline")


def _init(settings: dict[str, Any], mode: Any) -> Any:
    import wandb

    from rlfw.private_apis import wandb_run_settings

    return wandb.init(
        mode=mode,
        dir=settings["folder"],
        resume="allow",
        **{key: settings[key] for key in ("id", "project", "entity", "group", "name", "config")},
        tags=settings["tags"] or None,
        settings=wandb.Settings(
            silent=True,
            console="off",
            symlink=False,
            save_code=False,
            program="-m rlfw",
            init_timeout=settings["timeout"],
            finish_timeout=settings["timeout"],
            finish_timeout_raises=True,
            **wandb_run_settings(training_pid=os.getppid()),
        ),
    )


def _finish(run: Any, outcome: dict[str, Any]) -> None:
    import wandb

    summary = outcome.get("summary", {})
    if video := outcome.get("video"):
        run.log({"step": summary["steps"], "video": wandb.Video(video, format="mp4")})
    if policy := outcome.get("policy"):
        artifact = wandb.Artifact(f"policy-{run.id}", "model", metadata={"step": summary["steps"]})
        artifact.add_dir(policy, skip_cache=True, policy="immutable")
        run.log_artifact(artifact)
    run.summary.update(summary)
    folder = shlex.quote(str(Path(run.dir).parent))
    try:
        run.finish(exit_code=0 if summary.get("status") == "finished" else 1)
    except TimeoutError:
        _send_log(
            logging.WARNING,
            "W&B's server did not take all of the run within wandb.timeout. To upload the rest: "
            f"wandb sync --include-online {folder}",
        )


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2]))  # For a checkout that is not installed.
    main()
