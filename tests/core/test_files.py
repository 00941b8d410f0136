"""Files are written whole, keep their permissions, and leave nothing behind."""

import stat
from pathlib import Path

import pytest

from mltk.core import files


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
@pytest.mark.posix
def test_a_replaced_file_keeps_its_mode_from_the_first_byte(mode):
    path = Path("answers.csv")
    path.write_text("earlier")
    path.chmod(mode)
    with files.atomic_write(path) as stream:
        assert {stat.S_IMODE(p.stat().st_mode) for p in Path().iterdir()} == {mode}
        stream.write(b"later")
    assert (path.read_text("utf-8"), stat.S_IMODE(path.stat().st_mode)) == ("later", mode)


def test_a_dead_writers_draft_is_removed_and_a_living_ones_is_not():
    Path(f".{'0' * 32}.part").write_text("half")
    Path(".download.part").write_text("mine")
    with files.atomic_write(Path("slow")) as stream:
        files.write(Path("quick"), b"1")
        stream.write(b"2")
    left = {path.name: path.read_text("utf-8") for path in Path().iterdir()}
    assert left == {".download.part": "mine", "quick": "1", "slow": "2"}
