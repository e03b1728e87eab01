import subprocess
import sys
from pathlib import Path

import numpy as np
from darknet_judge import box_fault, image_fault
from darknet_replay import read_jsonl, replay
from rendering import WARP_ERROR

from gpumosaic.images.decoding import read_image

CASES = Path(__file__).parents[1] / "data" / "darknet_cases"


def test_recorded_draws_give_darknets_images_and_boxes(renderer):
    truth = {entry["id"]: entry["rows"] for entry in read_jsonl(CASES / "expected" / "truth.jsonl")}
    faults = {}
    for case in read_jsonl(CASES / "inputs.jsonl"):
        image, rows = replay(case, CASES, renderer)
        wanted = read_image(str(CASES / "expected" / f"{case['id']}.png"))
        faults[case["id"]] = image_fault(
            case, image.astype(float), wanted, WARP_ERROR * (renderer == "cpu")
        ) or box_fault(case, rows, np.reshape(truth[case["id"]], (-1, 5)))
    assert faults == dict.fromkeys(truth)


def test_replay_leaves_out_a_case_that_it_cannot_do_and_runs_the_rest(tmp_path):
    first, second = (CASES / "inputs.jsonl").read_text().splitlines()[:2]
    sources = str(CASES / "sources")
    (tmp_path / "inputs.jsonl").write_text(f"{first}\n{second.replace('sources', sources)}\n")
    subprocess.run([sys.executable, CASES.parents[1] / "replay_darknet.py", tmp_path, tmp_path / "out"])
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["plain_01.npz"]
