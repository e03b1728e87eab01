import pytest

import gpumosaic as gm

CFG = """[net]
#batch=1
batch = 48
subdivisions=4
width=512
height=320
channels=3
hue=.1
saturation = 1.5
exposure=0
mosaic=1
hue=0.4
max_batches = 6000

[convolutional]
size=3

[yolo]
classes=9
resize=1.5
max=30

[yolo]
; the last one counts
classes=3
jitter=.25#x
random=1

[contrastive]
classes=1
"""
WANTED = gm.Darknet(
    (512, 320), batch=48, subdivisions=4, exposure=1, max_batches=6000, classes=3, jitter=0.25, random=1
)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **changes):
        (tmp_path / "net.cfg").write_bytes(text.encode(encoding))
        return gm.Darknet.from_cfg(tmp_path / "net.cfg", **changes)

    return read


def test_first_key_and_last_detector_section_win(read):
    recipe = read(CFG)
    assert recipe == WANTED
    assert (recipe.mini_batch, recipe.images_per_iteration, recipe.max, recipe.mosaic_bound) == (12, 48, None, True)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CFG.replace("\n", "\r\n"), "utf-8-sig"),
        (CFG.replace("\n", "\r"), "utf-8"),
        (CFG.replace("=", "\t= ").replace("\n", "  \n  "), "utf-8"),
        (CFG.replace("#batch=1", "# Größe"), "cp1252"),
        (CFG.replace("[net]", "[network]").replace("[yolo]", "[Gaussian_yolo] # head"), "utf-8"),
        (CFG.replace("width=512", "width=512.0 # was 608").replace("hue=.1", "hue=1e-1"), "utf-8"),
    ],
)
def test_the_way_a_file_was_saved_does_not_matter(read, text, encoding):
    assert read(text, encoding) == WANTED


def test_absent_keys_take_darknets_defaults(read):
    recipe = read("[net]\nwidth=64\nheight=64\nchannels=1\n[region]\n")
    plain = {"hue": 0, "saturation": 1, "exposure": 1, "mosaic": False, "batch": 1, "subdivisions": 1}
    assert recipe == gm.Darknet((64, 64), channels=1, jitter=0.2, classes=20, **plain)


def test_the_file_may_turn_mosaic_bound_off_and_ask_for_a_cap(read):
    recipe = read(CFG.replace("mosaic=1", "mosaic_bound=0").replace("random=1", "max=90"))
    assert (recipe.mosaic_bound, recipe.max) == (False, 90)


def test_keywords_replace_what_the_file_says(read):
    recipe = read(CFG, size=96, subdivisions=2)
    assert (recipe.width, recipe.mini_batch) == (96, 24)


def test_cutmix_is_ignored_with_a_warning_and_takes_mixup_along(read):
    with pytest.warns(UserWarning, match=r"net.cfg:11: cutmix"):
        recipe = read(CFG.replace("mosaic=1", "cutmix=1\nmixup=1\nmosaic=1"))
    assert (recipe.mosaic, recipe.mixup) == (True, False)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("hue=.1", "hue=0,1", r"net.cfg:8: hue=0,1"),
        ("hue=.1", "hue=high", r"net.cfg:8: hue=high"),
        ("hue=.1", "hue=", r"net.cfg:8: hue="),
        ("mosaic=1", "mosaic=0.5", r"net.cfg:11: mosaic=0.5"),
        ("jitter=.25", "jitter=-1", r"net.cfg:26: jitter=-1.*from 0 to 1"),
        ("= 6000", "=6,000", r"net.cfg:13: max_batches=6,000"),
        ("width=512", "width=5I2", r"net.cfg:5: width=5I2"),
        ("width=512", "width=0", r"net.cfg:5: width=0"),
        ("channels=3", "channels=4", r"net.cfg:7: channels=4.*1 or 3"),
        ("batch = 48", "batch=2", r"net.cfg:3: batch=2.*subdivisions"),
        ("height=320", "", r"net.cfg: \[net\] has no height"),
        ("[net]", "[yolo]", r"net.cfg: does not start with \[net\]"),
        ("[yolo]", "[softmax]", r"net.cfg: has no \[yolo\]"),
    ],
)
def test_a_bad_value_names_file_line_and_key(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(CFG.replace(old, new))


def test_utf16_is_refused_by_name(read):
    with pytest.raises(ValueError, match=r"net\.cfg.*UTF-8"):
        read(CFG, "utf-16")
