"""Usage: on_host_gpu.py SCRIPT [ARGUMENTS]. Runs the script with the host stand-in as device="cuda"."""

import runpy
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).with_name("support")))
import hostcuda

if __name__ == "__main__":
    hostcuda.plug_in(pytest.MonkeyPatch())
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
