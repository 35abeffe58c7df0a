"""Photographs become the tensors that each toolkit's config asks for."""

import re

import numpy as np
import photographs as configs
import pytest
from PIL import Image

from opdiff.errors import OpdiffError
from opdiff.program.given import read_given
from opdiff.program.images.pixels import read_image
from opdiff.program.model import Type

ORANGE = (255, 102, 0)
IMAGENET = [(1 - 0.485) / 0.229, (0.4 - 0.456) / 0.224, -0.406 / 0.225]
AS_BGR = [-0.485 / 0.229, (0.4 - 0.456) / 0.224, (1 - 0.406) / 0.225]
# Each config's name, the size that it gives 100x150 pixels, and the values that it gives ORANGE.
KINDS = {
    "CLASSIFIER": ("inference.yml", (32, 32), IMAGENET),
    "TEXT_DETECTOR": ("inference.yml", (32, 64), AS_BGR),
    "TEXT_READER": ("inference.yml", (48, 320), [-1, -0.2, 1]),
    "DETECTOR": ("infer_cfg.yml", (64, 64), [1, 0.4, 0]),
    "SEGMENTER": ("deploy.yaml", (32, 64), [1, -0.2, -1]),
}
EDITS = {
    "as saved": lambda text: text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "numbers in quotes": lambda text: re.sub(
        r"(?<=[ \[])([\d./]+)(?=[],\n])", r'"\1"', text
    ).encode(),
    "Python's spelling": lambda text: text.replace("true", "True").replace("null", "None").encode(),
}


def floats(*shape, dtype="float32"):
    return Type("tensor", dtype, shape)


@pytest.fixture
def prepare(tmp_path):
    Image.new("RGB", (150, 100), ORANGE).save(tmp_path / "orange.png")

    def run(config=None, name="inference.yml", shapes=(), **signature):
        if config:
            (tmp_path / name).write_bytes(config if isinstance(config, bytes) else config.encode())
        signature = signature or {"x": floats(-1, 3, -1, -1)}
        given = read_given([tmp_path], tmp_path / "model.json", signature, dict(shapes))
        (read,) = given.samples
        return read().arrays, given.preparation

    return run


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_config_however_it_was_saved(prepare, kind, edit):
    name, size, values = KINDS[kind]
    arrays, preparation = prepare(EDITS[edit](getattr(configs, kind)), name)
    assert (arrays["x"].shape, preparation.unknown) == ((1, 3, *size), ())
    assert arrays["x"][0, :, 0, 0] == pytest.approx(values, abs=1e-5)


def test_a_detector_is_told_the_size_and_scale_without_the_padding(prepare):
    pair = floats(-1, 2)
    arrays, _ = prepare(
        configs.DETECTOR, im_shape=pair, image=floats(-1, 3, -1, -1), scale_factor=pair
    )
    assert arrays["im_shape"].tolist() == [[40, 60]]
    assert arrays["scale_factor"] == pytest.approx(np.array([[0.4, 0.4]]))
    assert not arrays["image"][..., 40:, :].any()


def test_without_a_config_the_models_input_decides(prepare):
    assert prepare()[0]["x"].shape == (1, 3, 96, 160)
    assert prepare()[0]["x"][0, :, 0, 0] == pytest.approx(IMAGENET, abs=1e-5)
    assert prepare(x=floats(2, 1, 50, -1))[0]["x"].shape == (2, 1, 50, 75)
    assert prepare(shapes={"x": (1, 3, 20, 30)})[0]["x"].shape == (1, 3, 20, 30)
    raw = prepare(x=floats(-1, 24, 24, 3, dtype="uint8"))[0]["x"]
    assert (raw.shape, tuple(raw[0, 0, 0])) == ((1, 24, 24, 3), ORANGE)


def test_what_is_not_understood_is_listed(prepare):
    edited = configs.CLASSIFIER.replace("CropImage", "Sharpen").replace("mean:", "maen:")
    assert prepare(edited)[1].unknown == ("Sharpen", "NormalizeImage.maen")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("1./255.", "__import__('os').getpid()", r"NormalizeImage\.scale is .*Write 1 number"),
        ("1./255.", "1/0", r"NormalizeImage\.scale"),
        ("- 0.229", "- 0,229", r"NormalizeImage\.std"),
        ("- 0.229", "- 0", "other than 0"),
        ("resize_long: 64", "resize_long: 6.4", "whole numbers"),
        ("resize_long: 64", "image_shape: [30000, 30000]", "opdiff's limit"),
        ("img_mode: BGR", "img_mode: BRG", "rgb or bgr"),
        ("      resize_long", "    resize_long", "indentation"),
        ("  - KeepKeys", "\t- KeepKeys", "line 21, is not valid YAML"),
        ("PreProcess", "Other", "lists no steps"),
    ],
)
def test_a_mistake_is_named(prepare, old, new, said):
    with pytest.raises(OpdiffError, match=said):
        prepare(configs.TEXT_DETECTOR.replace(old, new))


def test_a_config_in_another_encoding_is_named(prepare):
    with pytest.raises(OpdiffError, match="not valid YAML in UTF-8"):
        prepare(configs.CLASSIFIER.encode("gbk"))


def test_models_that_take_more_or_other_than_an_image(prepare):
    with pytest.raises(OpdiffError, match="one input of images"):
        prepare(x=floats(-1, 8))
    with pytest.raises(OpdiffError, match="takes tokens, which opdiff cannot make"):
        prepare(x=floats(-1, 3, 32, 32), tokens=floats(-1, 8))


def test_grey_transparent_deep_and_rotated_photographs(tmp_path):
    def read(image, name, **options):
        image.save(tmp_path / name, **options)
        return read_image(tmp_path / name)

    assert read(Image.new("L", (3, 2), 7), "a.png").tolist() == [[[7] * 3] * 3] * 2
    assert read(Image.new("RGBA", (1, 1), (0, 0, 0, 0)), "b.png").tolist() == [[[255] * 3]]
    deep = Image.fromarray(np.array([[0, 20_000, 60_000]], np.uint16))
    assert read(deep, "c.png")[0, :, 0].tolist() == [0, 85, 255]
    assert read(Image.new("CMYK", (4, 2)), "d.JPG").shape == (2, 4, 3)
    (exif := Image.Exif())[0x0112] = 6
    assert read(Image.new("RGB", (4, 2)), "e.jpg", exif=exif).shape == (4, 2, 3)


def test_an_unreadable_image_is_named(tmp_path):
    whole = configs.photograph(tmp_path / "a.jpg").read_bytes()
    for content, said in ((whole[:900], "truncated"), (b"<html>", "not an image")):
        (tmp_path / "a.jpg").write_bytes(content)
        with pytest.raises(OpdiffError, match=rf"a\.jpg: .*{said}"):
            read_image(tmp_path / "a.jpg")
