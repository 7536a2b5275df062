import shutil

import pytest
from ale_py import roms

from rlfw.debug.doctor.checks import check_roms


@pytest.mark.slow
@pytest.mark.parametrize(("intact", "status"), [("breakout", "warn"), ("pong", "fail")])
def test_only_intact_roms_count_and_breakout_must_be_one(tmp_path, monkeypatch, intact, status):
    for game in ("breakout", "pong"):
        (tmp_path / f"{game}.bin").write_bytes(b"damaged")
    shutil.copy(roms.get_rom_path(intact), tmp_path)
    monkeypatch.setenv("ALE_ROMS_DIR", str(tmp_path))
    check = check_roms(60)
    assert (check.status, check.facts["games"]) == (status, 1)
    assert [problem.command for problem in check.problems] == ["unset ALE_ROMS_DIR"]


def test_a_broken_emulator_is_a_failure(shadow):
    shadow("ale_py", "raise ImportError('undefined symbol')")
    (problem,) = check_roms(60).problems
    assert (problem.severity, "--no-deps ale-py==" in problem.command) == ("fail", True)
