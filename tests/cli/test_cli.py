import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import gpumosaic as gm
from gpumosaic.cli import main
from gpumosaic.datasets.shapes import write_shapes
from gpumosaic.machine import devices, installation


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        return exit.value.code, "".join(capsys.readouterr())

    return command


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), count=5)


def test_preview_without_data_draws_a_sheet_of_shapes(command, device):
    assert command("preview", "--size", "100x60", "--count", 6, "--letter-box", "--device", device)[0] == 0
    sheet = cv2.imread("preview.jpg")
    assert sheet.shape == (2 * 64 + 4, 3 * 104 + 4, 3)
    assert sheet.std() > 20


def test_preview_each_writes_a_picture_per_image_from_a_cfg(command, shapes):
    Path("net.cfg").write_text("[net]\nwidth=64\nheight=32\nchannels=1\ncontrastive=1\n[yolo]\n")
    assert command("preview", shapes, "--cfg", "net.cfg", "--each", "out", "--count", 7)[0] == 0
    assert [cv2.imread(str(path)).shape for path in Path("out").iterdir()] == [(32, 64, 3)] * 7
    assert not Path("preview.jpg").exists()


def test_preview_takes_any_recipe_field(command, shapes):
    fields = ["--recipe", "yolo", "--size", 64, "--scale", "0.5,0.6", "--hsv_h", 0, "--perspective", "1e-4"]
    assert command("preview", shapes, *fields, "--out", "a/b.png")[0] == 0
    assert cv2.imread("a/b.png").shape == (276, 276, 3)


@pytest.mark.parametrize(
    ("task", "row", "marked", "bare"),
    [
        ("segment", "0 .1 .3 .9 .3 .1 .9", (50, 25), (80, 80)),
        ("obb", "0 .5 .3 .8 .6 .5 .9 .2 .6", (75, 65), (88, 79)),
        ("pose", "0 .5 .6 .8 .6 .3 .7 2 .7 .7 0", (70, 30), (70, 70)),
    ],
)
def test_preview_draws_each_tasks_labels(command, device, task, row, marked, bare):
    Path("data/images").mkdir(parents=True)
    cv2.imwrite("data/images/a.png", np.zeros((100, 100, 3), np.uint8))
    Path("data/images/a.txt").write_text(row)
    Path("data/data.yaml").write_text('val: images\nnames: ["\\ud800"]\n' + "kpt_shape: [2, 3]" * (task == "pose"))
    options = "--recipe", "letterbox", "--size", 100, "--task", task, "--device", device
    assert command("preview", "data/data.yaml", *options, "--out", "sheet.png")[0] == 0
    picture = cv2.imread("sheet.png")[4:, 4:]
    assert picture[marked[0] - 1 : marked[0] + 2, marked[1] - 1 : marked[1] + 2].max() > 100
    assert picture[bare[0] - 1 : bare[0] + 2, bare[1] - 1 : bare[1] + 2].max() == 0


def test_preview_writes_nothing_among_the_images(command, shapes):
    image = Path(gm.open_dataset(shapes).paths[0])
    before = image.read_bytes()
    assert command("preview", shapes, "--out", image)[0] == command("preview", shapes, "--each", image.parent)[0] == 2
    assert image.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("preview nowhere", "nowhere"),
        ("preview --cfg none.cfg", "none.cfg"),
        ("preview --hue 7", "hue must be"),
        ("preview --size big", "size must be"),
        ("preview --degrees 5", "--recipe yolo"),
        ("preview --recipe ssd", "darknet"),
        ("preview --device gpu", "device must be"),
        ("preview --out sheet.txt", ".png"),
        ("doctor --device tpu", "device must be"),
        ("train", "train"),
    ],
)
def test_a_mistake_gets_one_line(command, arguments, words):
    status, output = command(*arguments.split())
    assert (status, output.count("\n")) == (2, 1)
    assert words in output


def test_doctor_names_the_cpu_and_why(command, monkeypatch):
    monkeypatch.setattr(devices, "driver", lambda: (0, 0))
    status, output = command("doctor")
    assert status == 0
    assert "cpu (OpenCV), since there is no GPU" in output


def test_doctor_tests_a_gpu_and_notices_wrong_pixels(command, host_gpu, monkeypatch):
    status, output = command("doctor")
    assert (status, output.count("boxes agree")) == (0, 4)
    monkeypatch.setattr("gpumosaic.backends.cuda.blur.SAME_COLOUR", (0.3, 1, 0.5))
    status, output = command("doctor")
    assert status == 1
    assert "not the CPU's (darknet)" in output


BOTH = ["cupy-cuda13x", "nvidia-dali-cuda130"]


@pytest.mark.parametrize(
    ("driver", "packages", "missing", "words"),
    [
        (12, [], "cupy", ["CuPy does not import", "[cuda12]"]),
        (13, ["cupy-cuda12x"], "nvidia.dali", ["DALI does not import", "[cuda12]"]),
        (
            13,
            ["cupy-cuda12x", "nvidia-dali-cuda130"],
            None,
            ["different CUDA versions", "pip uninstall -y cupy-cuda12x"],
        ),
        (12, BOTH, None, ["driver supports only 12", "[cuda12]"]),
        (13, ["cupy"], None, ["CuPy 13.6.0 is too old", "[cuda13]"]),
        (13, ["cupy-cuda11x"], None, ["for CUDA 11", "pip uninstall -y cupy-cuda11x", "[cuda13]"]),
        (11, [], None, ["update"]),
    ],
)
def test_a_gpu_with_a_broken_install_is_an_error_with_the_remedy(
    command, painted, monkeypatch, driver, packages, missing, words
):
    monkeypatch.setattr(devices, "driver", lambda: (1, driver))
    monkeypatch.setattr(
        installation, "gpu_packages", lambda: {name: "13.6.0" if name == "cupy" else "14.2" for name in packages}
    )
    monkeypatch.setattr(installation, "torch_cuda", lambda: None)
    monkeypatch.setattr(installation, "has_dali", lambda: True)
    monkeypatch.setattr(installation, "_import_failure", lambda module: "no such module" if module == missing else None)
    installation.check_gpu_packages.cache_clear()
    with pytest.raises(gm.DeviceError, match='device="cpu"') as error:
        gm.Loader(painted, gm.Darknet())
    status, output = command("doctor")
    assert status == 1
    assert all(word in output and word in str(error.value) for word in words)


@pytest.mark.parametrize(("torch", "driver", "wanted"), [(12, 13, 12), (13, 13, 13), (13, 12, 12), (11, 14, 13)])
def test_the_install_line_follows_torch_where_the_driver_allows(monkeypatch, torch, driver, wanted):
    monkeypatch.setattr(installation, "torch_cuda", lambda: torch)
    monkeypatch.setattr(installation, "gpu_packages", dict)
    assert f"[cuda{wanted}]" in installation.install_line(driver)


def test_doctor_names_an_old_dali_and_a_cupy_that_does_not_match_torch(command, monkeypatch):
    monkeypatch.setattr(devices, "driver", lambda: (0, 0))
    monkeypatch.setattr(installation, "torch_cuda", lambda: 13)
    monkeypatch.setattr(
        installation, "gpu_packages", lambda: {"cupy-cuda12x": "14.2.0", "nvidia-dali-cuda120": "1.53.0"}
    )
    output = command("doctor")[1]
    assert "DALI 1.53.0 is too old" in output
    assert "torch is built for CUDA 13, and CuPy for 12" in output
    assert "[cuda12]" not in output


def test_doctor_says_that_opencv_decodes_without_dali(command, host_gpu, monkeypatch):
    monkeypatch.setattr(installation, "has_dali", lambda: False)
    status, output = command("doctor")
    assert (status, output.count("boxes agree")) == (0, 4)
    assert "(OpenCV and CUDA kernels)" in output


def test_doctor_gives_a_line_that_keeps_a_headless_opencv(command, monkeypatch):
    monkeypatch.setattr(installation, "opencv_packages", lambda: {"opencv-python-headless": "4.10"})
    (line,) = [line for line in command("doctor", "--device", "cpu")[1].splitlines() if "--no-deps" in line]
    assert "numba" in line
    assert "opencv-python" not in line


def test_missing_nvrtc_is_named(monkeypatch):
    nvrtc = pytest.importorskip("cupy").cuda.nvrtc
    pytest.importorskip("nvidia.dali")
    assert installation.gpu_fault(13) is None
    monkeypatch.setattr(nvrtc, "getVersion", lambda: open("libnvrtc.so.13"))  # noqa: PTH123, SIM115
    assert "NVRTC" in installation.gpu_fault(13)


def test_two_opencv_packages_are_named(command, monkeypatch):
    monkeypatch.setattr(installation, "opencv_packages", lambda: {"opencv-python": "5", "opencv-python-headless": "5"})
    status, output = command("doctor", "--device", "cpu")
    assert status == 1
    assert "pip uninstall -y opencv-python opencv-python-headless" in output


@pytest.mark.parametrize("name", ["doctor", "preview"])
def test_missing_libgl_is_explained_although_opencv_does_not_import(tmp_path, name):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    done = subprocess.run([sys.executable, "-m", "gpumosaic", name], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode
    assert "apt-get install libgl1" in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("visible", "local_rank", "wanted"), [(4, "2", "cuda:2"), (1, "2", "cuda:0"), (4, "", "cuda:0"), (0, "1", "cpu")]
)
def test_auto_takes_the_launchers_gpu(monkeypatch, visible, local_rank, wanted):
    monkeypatch.setattr(devices, "driver", lambda: (visible, 13))
    monkeypatch.setattr(devices, "check_gpu_packages", lambda version: None)
    monkeypatch.setenv("LOCAL_RANK", local_rank)
    assert devices.resolve_device("auto") == wanted
    with pytest.raises(gm.DeviceError):
        devices.resolve_device("cuda:4")
