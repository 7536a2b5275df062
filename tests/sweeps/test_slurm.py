"""A sweep on a real Slurm of one node. `make test-slurm` runs this in a network of its own."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.fakes import TINY_DQN, start
from tests.plugins.making import from_the_docs, install, randomly, write
from tests.runs import ending
from tests.sweeps.folders import QUICK, UNRULY, begin, is_dawdling, statuses, summary, wait_for

pytestmark = pytest.mark.slurm

SLURM = ["launcher=slurm", "hydra.launcher.cpus_per_task=1", "run.dir=sweep"]
CONFIGURATION = """
ClusterName=rlfw
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=10
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    missing = [name for name in ("slurmctld", "slurmd", "munged", "ip") if not shutil.which(name)]
    assert not missing, "apt-get install slurmctld slurmd slurm-client munge iproute2"
    assert not ask("ip", "-oneline", "address"), "Slurm listens everywhere. Use make test-slurm."
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Without an address other than 127.0.0.1, Slurm's look-ups fail.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (home / "munge.key").write_bytes(secrets.token_bytes(128))
        (home / "munge.key").chmod(0o600)
        host = socket.gethostname().partition(".")[0]
        (home / "slurm.conf").write_text(CONFIGURATION.format(host=host, home=home))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", f"{home}/slurm.conf")

        def serve(*command):
            daemon = stack.enter_context(subprocess.Popen(command))
            stack.callback(daemon.terminate)

        files = (f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed"))
        serve("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        wait_for((home / "munge.socket").exists, seconds=30)
        serve("slurmctld", "-D")
        serve("slurmd", "-D")
        wait_for(lambda: "idle" in ask("sinfo", "--noheader"), seconds=60)
        yield
        ask("scancel", f"--user={os.getuid()}")
        wait_for(lambda: not ask("squeue", "--noheader"), seconds=90)


def assert_as_if_unbroken(cli, seeds):
    listed = ",".join(map(str, seeds))
    cli("run", "-m", *UNRULY, f"seed={listed}", "run.threads=1", "run.dir=unbroken")
    for job in seeds:
        resumed = summary(f"sweep/{job}")
        assert (resumed["exact"], 56 <= resumed["resumed_from"][0] < 1000) == (True, True)
        assert ending(Path(f"sweep/{job}")) == ending(Path(f"unbroken/{job}"))


def test_jobs_that_an_urgent_one_preempts_end_as_if_unbroken(cli):
    Path("dawdle").touch()
    process = begin("run", "-m", *UNRULY, *SLURM, "seed=0,1")
    wait_for(lambda: is_dawdling("sweep/0") and is_dawdling("sweep/1"), process)
    ask("sbatch", "--wait", "--partition=urgent", "--cpus-per-task=2", "--wrap=rm dawdle")
    _, err = process.communicate()
    assert (process.returncode, statuses("sweep")) == (0, ["finished"] * 2)
    assert "warning:" not in err
    assert_as_if_unbroken(cli, [0, 1])


def test_a_job_that_runs_out_of_time_ends_as_if_unbroken_also_after_a_logout(cli):
    Path("dawdle").touch()
    limit = ["hydra.launcher.timeout_min=2", "hydra.launcher.signal_delay_s=45"]
    process = begin("run", *UNRULY, *SLURM, *limit)
    wait_for(lambda: is_dawdling("sweep/0"), process)
    process.send_signal(signal.SIGHUP)
    assert "Slurm's jobs go on" in process.communicate()[0]

    process = begin("resume", "sweep")
    wait_for(lambda: summary("sweep/0")["checkpoint_step"], process)
    Path("dawdle").unlink()
    out, _ = process.communicate()
    assert (process.returncode, "Waiting for" in out, "Submitting" in out) == (0, True, False)
    assert_as_if_unbroken(cli, [0])


def test_cancelled_jobs_are_saved_and_end_the_sweep():
    Path("dawdle").touch()
    process = begin("run", *UNRULY, *SLURM)
    wait_for(lambda: is_dawdling("sweep/0"), process)
    ask("scancel", f"--user={os.getuid()}")
    _, err = process.communicate()
    assert (process.returncode, statuses("sweep")) == (1, ["interrupted"])
    assert "rlfw resume sweep" in err


def test_jobs_find_installed_and_local_plugins(site):
    write(site / "rlfw_dice.py", randomly("dice"))
    install(site, "dice", "rlfw_dice:register")
    from_the_docs("rlfw_plugins/advantage.py")
    arms = {"installed": ["agent=dice"], "local": ["agent=advantage", *TINY_DQN]}
    write("experiments/mixed.yaml", json.dumps({"sweep": {"arms": arms}}))
    process = start("run", "experiment=mixed", "env=cartpole", "run.steps=64", *QUICK, *SLURM)
    output = process.communicate()
    assert (process.returncode, statuses("sweep")) == (0, ["finished"] * 2), output
    used = [[plugin["name"] for plugin in summary(f"sweep/{job}")["plugins"]] for job in (0, 1)]
    assert used == [["dice"], ["advantage"]]
