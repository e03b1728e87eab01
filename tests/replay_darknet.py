"""Feed draws recorded from darknet to gpumosaic's layout, box and render code.

Writes OUT/<id>.npz with `image` (H x W x 3) and `rows` (class, cx, cy, w, h) for each case of CASES/inputs.jsonl.
"""

import argparse
import sys
import traceback
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).with_name("support")))
from darknet_replay import read_jsonl, replay
from rendering import RENDERERS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--renderer", choices=RENDERERS, default="cpu")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    failed = 0
    for case in read_jsonl(args.cases / "inputs.jsonl"):
        try:
            image, rows = replay(case, args.cases, args.renderer)
        except Exception:
            print(f"{case['id']} is left out:\n{traceback.format_exc()}", file=sys.stderr)
            failed += 1
        else:
            np.savez(args.out / f"{case['id']}.npz", image=image, rows=rows)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
