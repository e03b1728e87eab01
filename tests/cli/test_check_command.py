import json

from click.testing import CliRunner
from dataset_files import JPEG, ROW, write, yolo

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
