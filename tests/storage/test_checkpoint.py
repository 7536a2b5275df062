import itertools
import os
from pathlib import Path

import numpy as np
import pytest

from rlfw.core.errors import StorageError
from rlfw.storage.checkpoint import DamageError
from rlfw.storage.checkpoint_store import CheckpointStore
from tests.fakes import assert_same
from tests.runs import Killed, flip_byte, truncate


def page(number):
    return np.random.default_rng(number).integers(256, size=40_000, dtype=np.uint8)


def state_at(step):
    return {"weights": np.full(3, step, np.float32), "rng": {"state": 2**100 + step}}


def buffer_at(step):
    """Each step drops one page and adds one."""
    return {"added": step, "small": np.arange(step)} | {
        f"page/{n}": page(n) for n in (step, step + 1)
    }


def save(store, *steps, keep=2):
    for step in steps:
        store.add("step", step, state_at(step), buffer_at(step).items(), keep)
    return store


def newest_step(folder):
    """Also checks that the checkpoint holds what was saved."""
    checkpoint = CheckpointStore(folder).newest(buffer=True)
    assert_same(checkpoint.state(), state_at(checkpoint.step))
    assert_same(dict(checkpoint.buffer()), buffer_at(checkpoint.step))
    return checkpoint.step


def test_an_unchanged_array_is_not_written_again_and_an_unneeded_one_goes(tmp_path):
    def files():
        return {(file.name, file.stat().st_ino) for file in tmp_path.glob("shared/*")}

    store = save(CheckpointStore(tmp_path), 1, 2)
    before = files()
    save(store, 3)
    assert (len(before), len(files()), len(before & files())) == (3, 3, 2)
    assert newest_step(tmp_path) == 3


@pytest.mark.parametrize("damage", [flip_byte, truncate, Path.unlink, lambda f: flip_byte(f, -1)])
@pytest.mark.parametrize(
    "name", ["manifest.json", "manifest.xxh128", "state.npz", "buffer.npz", ""]
)
def test_damage_to_any_file_is_found_and_named(tmp_path, caplog, name, damage):
    store = save(CheckpointStore(tmp_path), 1)
    older = set(tmp_path.glob("shared/*"))
    newest = save(store, 2).folders()[0]
    (file,) = [newest / name] if name else set(tmp_path.glob("shared/*")) - older
    damage(file)
    assert newest_step(tmp_path) == 1
    assert file.name in caplog.text


@pytest.mark.parametrize("same_process", [True, False])
def test_a_new_checkpoint_does_not_lean_on_a_damaged_file(tmp_path, same_process):
    store = save(CheckpointStore(tmp_path), 1)
    for file in tmp_path.glob("shared/*"):
        truncate(file)
    with pytest.raises(DamageError, match="No checkpoint is whole"):
        newest_step(tmp_path)
    save(store if same_process else CheckpointStore(tmp_path), 2)
    assert newest_step(tmp_path) == 2


@pytest.mark.parametrize("fault", [Killed(), OSError(28, "No space left on device")])
def test_a_fault_at_any_point_of_a_save_leaves_the_old_checkpoint_or_the_new(
    tmp_path, monkeypatch, fault
):
    found = set()
    for point in itertools.count():
        folder, calls = tmp_path / str(point), itertools.count()
        store = save(CheckpointStore(folder), 1, keep=1)

        def failing(call, point=point, calls=calls):
            def stand_in(*arguments, **keywords):
                if next(calls) == point:
                    raise fault
                return call(*arguments, **keywords)

            return stand_in

        with monkeypatch.context() as patch:
            for name in ("fsync", "rename", "replace"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                save(store, 2, keep=1)
                break
            except (Killed, StorageError):
                pass
        found.add(newest_step(folder))
        save(CheckpointStore(folder), 5, keep=1)
        assert (newest_step(folder), len(list(folder.rglob("*")))) == (5, 2 + 4 + 2)
    assert (found, point > 10) == ({1, 2}, True)
