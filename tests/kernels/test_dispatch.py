import os
import subprocess
import sys
from pathlib import Path

import pytest

import pgmcore
from pgmcore import _kernels


def import_at(level):
    code = "from pgmcore._kernels import products; print(products.__file__)"
    environment = os.environ | {"PGMCORE_SIMD": level}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("level", _kernels.AVAILABLE)
def test_the_environment_chooses_the_build(level):
    folder = Path(import_at(level).stdout.strip()).parent.name
    assert folder == ("_kernels" if level == "baseline" else level)


def test_an_unknown_level_is_refused():
    assert "PGMCORE_SIMD is 'sse9'" in import_at("sse9").stderr


def test_show_config_names_the_level(capsys):
    pgmcore.show_config()
    assert f"kernels: {_kernels.LEVEL}" in capsys.readouterr().out
