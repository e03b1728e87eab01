"""Compare Darknet.from_cfg with what darknet's own parser returned: judge_cfgs.py FOLDER (with expected.json)."""

import json
import sys
from pathlib import Path

import gpumosaic as gm

DELIBERATE = {"mosaic_bound": True, "max": None}  # none of the files sets these


def main(folder: Path) -> int:
    expected, failed = json.loads((folder / "expected.json").read_bytes()), 0
    for name, values in expected.items():
        recipe = gm.Darknet.from_cfg(folder / name)
        if wrong := {
            key: getattr(recipe, key) for key, value in (values | DELIBERATE).items() if getattr(recipe, key) != value
        }:
            print(f"FAIL {name}: {wrong}")
            failed += 1
    print(f"{len(expected) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
