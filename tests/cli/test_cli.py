import subprocess
import sys
from pathlib import Path

import cv2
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
    assert (status, output.count("boxes agree")) == (0, 3)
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
        (11, [], None, ["update"]),
    ],
)
def test_a_gpu_with_a_broken_install_is_an_error_with_the_remedy(
    command, painted, monkeypatch, driver, packages, missing, words
):
    monkeypatch.setattr(devices, "driver", lambda: (1, driver))
    monkeypatch.setattr(installation, "gpu_packages", lambda: dict.fromkeys(packages, "1"))
    monkeypatch.setattr(installation, "_import_failure", lambda module: "no such module" if module == missing else None)
    installation.check_gpu_packages.cache_clear()
    with pytest.raises(gm.DeviceError, match='device="cpu"') as error:
        gm.Loader(painted, gm.Darknet())
    status, output = command("doctor")
    assert status == 1
    assert all(word in output and word in str(error.value) for word in words)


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
