import json

from click.testing import CliRunner
from dataset_files import JPEG, ROW, YAML, coco, encode, image, write, yolo
from PIL import Image

from gpumosaic.cli.check import check


def run(*arguments):
    return CliRunner().invoke(check, list(map(str, arguments)), catch_exceptions=False)


def test_without_data_the_shapes_are_clean():
    result = run()
    assert result.exit_code == 0 and "triangle" in result.output and "No problems." in result.output


def test_problems_are_grouped_by_cause_with_file_and_line(tmp_path):
    result = run(yolo(tmp_path, a=ROW + "x\n" * 12 + "0 25 20 10 16", b=None))
    assert result.exit_code == 1
    for words in ("images 2   backgrounds 1   boxes 1", "12 x the row is not", "a.txt:2 ", "and 2 more", "a.txt:14 "):
        assert words in result.output


def test_json_holds_counts_sizes_and_problems(tmp_path):
    report = json.loads(run(yolo(tmp_path, a=ROW + "x"), "--json").stdout)
    assert report["classes"] == [{"name": "cat", "boxes": 1}, {"name": "dog", "boxes": 0}]
    assert (report["box_width"]["median"], report["box_height"]["median"]) == (10, 16)
    assert report["box_sizes"] == {"small": 1, "medium": 0, "large": 0}
    assert [problem["line"] for problem in report["problems"]] == [2]


def test_only_decode_finds_an_image_that_is_cut_short(tmp_path):
    path = yolo(tmp_path, a=ROW, b=ROW)
    write(tmp_path, {"images/train/b.jpg": JPEG[:-300]})
    assert run(path).exit_code == 0
    result = run(path, "--decode")
    assert result.exit_code == 1 and "b.jpg" in result.output


def test_unlabelled_dataset_can_be_checked(tmp_path):
    result = run(yolo(tmp_path, a=None), "--unlabelled")
    assert result.exit_code == 0 and "backgrounds 1" in result.output


def test_cfg_shows_what_its_network_cannot_take(tmp_path):
    path = yolo(tmp_path, a=ROW + "1 0.5 0.5 0.1 0.1\n0 0.5 0.5 0.01 0.5")
    write(tmp_path, {"net.cfg": "[net]\nwidth=64\nheight=32\nchannels=3\n[yolo]\nclasses=1\nmax=2\n"})
    result = run(path, "--cfg", tmp_path / "net.cfg")
    assert result.exit_code == 1
    for words in ("another number of classes", "outside the cfg's 0..0", "max=2", "under a pixel"):
        assert words in result.output


def test_names_and_paths_cannot_steer_the_terminal(tmp_path):
    name = "\x1b]0;title\x07cat\nProblems: 7\udce9"
    path = write(tmp_path, {"a.jpg": JPEG, "set.json": coco([image(8, "\x1b[2J.jpg")], categories=[(9, name)])})
    output = run(path / "set.json").output
    assert "\\x1b]0;title\\x07cat\\nProblems: 7\\udce9" in output and "\\x1b[2J.jpg" in output and "\x1b" not in output


def test_task_adds_its_counts(tmp_path):
    path = yolo(tmp_path, a="0 0.1 0.1 0.5 0.1 0.3 0.6")
    assert "outlines: parts 1   holes 0   points 3" in run(path, "--task", "segment").output
    yolo(tmp_path, YAML + "kpt_shape: [2, 3]", a="0 0.5 0.5 0.2 0.2 0.5 0.5 2 0 0 0")
    output = run(path, "--task", "pose").output
    assert "per object 2   labelled 1   unlabelled 1" in output and "flip_idx: none" in output


def test_depth_opens_a_dark_dataset(tmp_path):
    write(tmp_path, {"a.png": encode(Image.new("I;16", (50, 40), 4000), "PNG"), "a.txt": ROW})
    assert run(tmp_path, "--depth", 12, "--decode").exit_code == 0


def test_boxes_that_the_recipe_always_drops_are_counted(tmp_path):
    path = yolo(tmp_path, a=ROW + "0 0.5 0.5 0.02 0.5\n")
    assert "too thin" not in run(path).output
    assert "1 of 2 boxes are too small or too thin for Yolo at 32x32" in run(path, "--size", 32).output
    assert json.loads(run(path, "--size", 32, "--json").stdout)["always_dropped"]["boxes"] == 1
