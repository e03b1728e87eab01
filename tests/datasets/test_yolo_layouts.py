import numpy as np
import pytest
from dataset_files import BOX, JPEG, ROW, YAML, messages, read, stems, write, yolo

from gpumosaic.datasets import MissingSplit, open_dataset
from gpumosaic.errors import DatasetError


def pair(image, label):
    return {image: JPEG, label: ROW}


@pytest.mark.parametrize(
    "files",
    [
        pair("a.jpg", "a.txt"),
        pair("images/a.jpg", "labels/a.txt"),
        pair("images/a.jpg", "images/a.txt"),
        pair("Images/a.JPG", "Labels/a.TXT"),
        pair("JPEGImages/a.jpg", "labels/a.txt"),
        pair("images/a.jpg", "labels/A.txt"),
        pair("images/a.jpg", "labels/a.jpg.txt"),
        pair("images/\u00e9.jpg", "labels/e\u0301.txt"),
        pair("images/x/images/a.v2.jpg", "images/x/labels/a.v2.txt"),
        pair("images/train2017/a.jpg", "labels/train2017/a.txt") | {"images/val2017/b.jpg": JPEG},
        pair("train/images/a.jpg", "train/labels/a.txt") | {"valid/images/b.jpg": JPEG},
        pair("unpacked/images/train/a.jpg", "unpacked/labels/train/a.txt") | {"unpacked/images/val/b.jpg": JPEG},
        pair("images/a.jpg", "labels/a.txt") | {"test/b.jpg": JPEG},
        pair("images/a.jpg", "labels/a.txt") | {"images/b.jpg": JPEG, "train.txt": "images/a.jpg"},
        pair("a.jpg", "a.txt") | {"._a.jpg": "x", "__MACOSX/a.jpg": "x", ".cache/a.jpg": JPEG, "README.txt": "Hello"},
    ],
    ids=" ".join,
)
def test_folder_layouts_give_the_training_image_with_its_box(tmp_path, files):
    data = open_dataset(write(tmp_path, files), strict=True)
    assert len(data) == 1
    np.testing.assert_allclose(data.boxes, [BOX], atol=1e-6)


@pytest.mark.parametrize(
    "files",
    [
        pair("images/a.jpg", "labels/a.txt"),
        pair("images/train/a.jpg", "labels/train/a.txt"),
        pair("train/a.jpg", "train/a.txt"),
        pair("images/train/a.jpg", "labels/train/a.txt") | {"data.yaml": YAML + "val:\n"},
        pair("a.jpg", "a.txt") | {"obj.data": "train = train.txt", "train.txt": "a.jpg"},
        pair("a.jpg", "a.txt") | {"train.txt": "a.jpg"},
    ],
    ids=" ".join,
)
def test_missing_split_is_not_replaced_by_another(tmp_path, files):
    with pytest.raises(MissingSplit, match="no split 'val'"):
        open_dataset(write(tmp_path, files), "val")


def test_folder_that_would_mix_splits_is_refused(tmp_path):
    write(tmp_path, pair("day/train/a.jpg", "day/train/a.txt") | pair("night/val/a.jpg", "night/val/a.txt"))
    with pytest.raises(DatasetError, match="several splits"):
        open_dataset(tmp_path)


def test_images_that_share_a_label_file_are_left_out(tmp_path):
    yolo(tmp_path, a=ROW, b=ROW)
    data = read(write(tmp_path, {"images/train/b.png": JPEG}))
    assert stems(data) == ["a"] and messages(data).count("shares its label file") == 2


def test_label_is_not_lent_to_an_image_that_differs_in_case(tmp_path):
    write(tmp_path, pair("a.jpg", "a.txt") | pair("B.jpg", "B.txt") | {"b.jpg": JPEG, "train.txt": "a.jpg\nb.jpg"})
    assert open_dataset(tmp_path / "train.txt").box_starts.tolist() == [0, 1, 1]


def test_orphan_label_is_reported(tmp_path):
    yolo(tmp_path, a=ROW)
    data = read(write(tmp_path, {"labels/train/deep/lost.txt": ROW, "labels/train/classes.txt": "cat"}))
    assert [problem.path for problem in data.problems] == [str(tmp_path / "labels/train/deep/lost.txt")]


def test_folder_with_misplaced_labels_is_reported(tmp_path):
    write(tmp_path, pair("day/images/a.jpg", "day/labels/a.txt") | pair("night/images/a.jpg", "night/lables/a.txt"))
    data = read([tmp_path / "day/images", tmp_path / "night/images"], "val", names={1: "dog", 0: "cat"})
    assert data.names == ["cat", "dog"] and len(data) == 1 and "night/lables/a.txt: the image is left" in messages(data)


def test_folder_without_any_label_is_reported(tmp_path):
    write(tmp_path, pair("day/images/a.jpg", "day/labels/a.txt") | {"night/images/a.jpg": JPEG})
    data = read([tmp_path / "day/images", tmp_path / "night/images"])
    assert len(data) == 2 and "night/images: no image in the folder has a label" in messages(data)


def test_linked_folders_are_followed_once_and_loops_end(tmp_path):
    yolo(tmp_path / "set", b=ROW)
    write(tmp_path, {"store/c.jpg": JPEG, "set/labels/train/more/c.txt": ROW, "set/images/val/v.jpg": JPEG})
    images = tmp_path / "set/images/train"
    (images / "more").symlink_to(tmp_path / "store")
    (images / "up").symlink_to(images.parent)
    (images / "alias").symlink_to(images)
    (images / "knot").symlink_to(images / "knot")
    (tmp_path / "store/back").symlink_to(images)
    data = open_dataset(tmp_path / "set", strict=True)
    assert stems(data) == ["b", "c"] and len(data.boxes) == 2


def test_broken_links_are_reported(tmp_path):
    path = yolo(tmp_path, a=ROW, b=None)
    (tmp_path / "labels/train/b.txt").symlink_to("nowhere")
    (tmp_path / "images/train/c.jpg").symlink_to("nowhere")
    data = read(path)
    assert stems(data) == ["a"] and "b.txt" in messages(data) and "c.jpg" in messages(data)


def test_names_come_from_classes_txt_or_from_the_numbers(tmp_path):
    write(tmp_path, {"images/a.jpg": JPEG, "labels/a.txt": "1" + ROW[1:]})
    assert open_dataset(tmp_path).names == ["class_0", "class_1"]
    write(tmp_path, {"labels/classes.txt": "cat\r\nhot dog \r\n\r\n"})
    assert open_dataset(tmp_path, strict=True).names == ["cat", "hot dog"]


def test_names_outside_the_dataset_are_not_taken(tmp_path):
    write(tmp_path, pair("set/a.jpg", "set/a.txt") | {"classes.txt": "stranger"})
    assert open_dataset(tmp_path / "set").names == ["class_0"]


@pytest.mark.parametrize(("x", "y"), [("day", "night"), ("train", "val")])
def test_folders_that_number_classes_differently_are_refused(tmp_path, x, y):
    files = pair(f"{x}/a.jpg", f"{x}/a.txt") | pair(f"{y}/a.jpg", f"{y}/a.txt")
    with pytest.raises(DatasetError, match="differently"):
        open_dataset(write(tmp_path, files | {f"{x}/classes.txt": "cat\ndog", f"{y}/classes.txt": "dog\ncat"}))


def test_list_keeps_order_and_repeats_and_reports_missing_images(tmp_path):
    yolo(tmp_path, a=ROW, b=ROW)
    lines = f'.\\images\\train\\b.jpg \r\n\r\n"{tmp_path}/images/train/a.jpg"\nimages/train/b.jpg\ngone.jpg'
    data = read(write(tmp_path, {"list.txt": lines}) / "list.txt")
    assert stems(data) == ["b", "a", "b"] and "gone.jpg: the image is missing" in messages(data)


def test_yaml_names_stay_as_written(tmp_path):
    path = yolo(tmp_path, "train: images/train\nnames: [no, 1, 007, null, 1.50, on]", a=ROW)
    assert open_dataset(path).names == ["no", "1", "007", "null", "1.50", "on"]


@pytest.mark.parametrize(
    "yaml",
    [
        "train: ../images/train",
        "train: [../images/train]",
        "train: images\\train",
        "path: .\ntrain: images/train",
        "path: images\ntrain: train",
        "path: /content/datasets/pets\ntrain: images/train",
        "Train: images/train\nValidation: images/val",
        "default: images/train",
        "train: [images/train/a.jpg]",
        "train: /content/drive/pets/images/train",
        "train: C:\\data\\pets\\images\\train",
        "train: datasets/set/images/train",
        "path: /home/someone/images\ntrain: train",
        "names: [cat, dog]",
        "\ufefftrain: images/train\r\nnc: 2\r\n",
    ],
)
def test_yaml_paths_are_found_from_the_yaml(tmp_path, yaml):
    assert stems(open_dataset(yolo(tmp_path / "set", yaml, a=ROW))) == ["a"]


@pytest.mark.parametrize(
    ("yaml", "cause"),
    [
        ("", "expected keys"),
        ("train: [images", "not valid"),
        ("train: images/spring", "spring"),
        ("train: /elsewhere/spring/images", "spring"),
        ("train: [/day/images/train, /night/images/train]", "day"),
        ("day: images/train\nnames: [cat]", "It has: day"),
        ("epochs: 3", "no split"),
        (YAML + "channels: 5", "multispectral"),
        ("train: {a: b}", "must be a folder"),
        ("train: " + "[" * 5000, "not valid"),
        (YAML + "nc: 3", "nc is 3"),
        (YAML + "nc: many", "whole number"),
        (YAML + "kpt_shape: 17", "kpt_shape"),
        (YAML + "train: images", ":3: .* twice"),
        ("train: images\nnames: {0: a, 2: b}", "no class 1"),
        ("train: images\nnames: {0: a, 0: b}", "twice"),
        ("train: images\nnames: cat", "names must be"),
        ("train: images\nnames:\n - cat\n -\n - dog", "blank"),
        ("train: images\nnc: 999999999", "up to"),
    ],
    ids=lambda value: value[:30],
)
def test_unusable_yaml_is_refused(tmp_path, yaml, cause):
    with pytest.raises(DatasetError, match=rf"data\.yaml.*{cause}"):
        open_dataset(yolo(tmp_path, yaml, a=ROW))


@pytest.mark.parametrize("key", ["names", "train", "nc", "path", "kpt_shape"])
def test_yaml_alias_bomb_is_not_expanded(tmp_path, key):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    settings = {"train": "images/train", key: "*a60"}
    with pytest.raises(DatasetError, match=key):
        open_dataset(yolo(tmp_path, bomb + "".join(f"{k}: {v}\n" for k, v in settings.items()), a=ROW))


def test_opening_runs_nothing_and_writes_nothing(tmp_path):
    made = tmp_path / "made"
    path = yolo(tmp_path, f"{YAML}download: touch {made}\nx: !!python/object/apply:os.mkdir [{made}]", a=ROW)
    before = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    open_dataset(path)
    assert {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("folder", ["data/", ""], ids=["darknet's guide", "CVAT"])
def test_darknet_data_gives_both_splits_and_the_names(tmp_path, folder):
    settings = "# pets\r\nclasses= 2\r\ntrain = data/train.txt\r\nvalid=data/test.txt\r\nnames = data/obj.names\r\n"
    files = pair("obj/a.jpg", "obj/a.txt") | pair("obj/b.jpg", "obj/b.txt") | {"obj.names": "cat\ndog\n"}
    files |= {"obj.data": settings, "train.txt": "data/obj/a.jpg", "test.txt": "data/obj/b.jpg"}
    path = write(tmp_path / "set" / folder, files) / "obj.data"
    assert [stems(open_dataset(path, split, strict=True)) for split in ("train", "val")] == [["a"], ["b"]]
    assert open_dataset(path.parent).names == ["cat", "dog"]


def test_absent_image_is_reported_once_where_it_should_be(tmp_path):
    files = {"obj.data": "train = data/train.txt", "train.txt": "data/img/a.jpg\ndata/img/b.jpg", "img/b.txt": ROW}
    data = read(write(tmp_path / "data", files | pair("img/a.jpg", "img/a.txt")))
    assert [(p.path, p.cause) for p in data.problems] == [(str(tmp_path / "data/img/b.jpg"), "the image is missing")]


def test_list_from_another_machine_finds_its_images(tmp_path):
    files = pair("obj/a.jpg", "obj/a.txt") | {"b.jpg": JPEG, "train.txt": "/content/obj/a.jpg\nD:\\other\\b.jpg"}
    data = read(write(tmp_path, files) / "train.txt")
    assert stems(data) == ["a"] and "b.jpg: the image is missing" in messages(data)


@pytest.mark.parametrize(
    "files",
    [
        {"obj.data": "Train = x.txt\nValid = y.txt", "x.txt": "a.jpg", "y.txt": "b.jpg"},
        {"Train.txt": "a.jpg", "VALIDATION.txt": "b.jpg"},
    ],
    ids=" ".join,
)
def test_splits_are_found_in_any_letter_case(tmp_path, files):
    write(tmp_path, files | pair("a.jpg", "a.txt") | pair("b.jpg", "b.txt"))
    assert [stems(open_dataset(tmp_path, split)) for split in (None, "TRAIN", "val")] == [["a"], ["a"], ["b"]]


def test_darknet_data_opens_without_its_names_file(tmp_path):
    files = {"obj.data": 'classes=2\ntrain="t.txt"\nnames=obj.names', "t.txt": "a.jpg"}
    data = read(write(tmp_path, files | pair("a.jpg", "a.txt")))
    assert data.names == ["class_0", "class_1"] and "obj.names" in messages(data)


@pytest.mark.parametrize(("names", "cause"), [("cat", "classes is 2"), ("cat\n\ndog", r"obj\.names:2")])
def test_darknet_names_that_could_shift_the_classes_are_refused(tmp_path, names, cause):
    files = {"obj.data": "classes=2\ntrain=t.txt\nnames=obj.names", "t.txt": "a.jpg", "obj.names": names}
    with pytest.raises(DatasetError, match=cause):
        open_dataset(write(tmp_path, files | pair("a.jpg", "a.txt")))


@pytest.mark.parametrize(
    ("name", "cause"), [("gone", "no such"), ("set.zip", "Unpack"), ("a.txt", "no line names"), ("empty", "no image")]
)
def test_what_is_no_dataset_is_refused(tmp_path, name, cause):
    write(tmp_path, {"set.zip": "PK", "a.txt": ROW, "empty/.keep": ""})
    with pytest.raises(DatasetError, match=cause):
        open_dataset(tmp_path / name)
