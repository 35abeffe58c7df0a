"""Checks on photographs, and on pictures that are generated."""

import os
import shutil

import pytest
from helpers import named
from photographs import photograph

from opdiff.errors import OpdiffError
from opdiff.repro.package import write_repro


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    """Of twelve photographs, only one is bright enough to show the segmenter's fault."""
    folder = tmp_path_factory.mktemp("album")
    for k in range(12):
        photograph(folder / f"{k // 6}" / f"照片 {k:02}.jpg", k, light=1 if k == 7 else 0.3)
    (folder / "labels.txt").write_text("not an image")
    return folder


def test_outputs_are_compared_on_all_and_ops_are_probed_on_the_worst(build, check, album, tmp_path):
    model, bright = build("image_models") / "segmenter", str(album / "1/照片 07.jpg")
    report = check(model, inputs=album, store=tmp_path)
    assert (named(report), report.inputs[report.culprits[0].sample].source) == (
        [("gelu", 0)],
        bright,
    )
    assert report.screening.model_dump() == {"samples": 12, "compared": 12, "probed": 4}
    assert report.images.steps == ["resized to 32x64", "divided by 255, less 0.5, over 0.5"]
    labels = report.effects[1]
    assert (labels.kind, labels.total, labels.samples_differing) == ("labels", 12 * 32 * 64, 1)
    assert f"{labels.changed} of 24,576" in labels.message
    assert (labels.worst[0].source, len(labels.worst[0].map)) == (bright, 16)
    again = check(model, inputs=album, store=tmp_path)
    assert (again.counts.probes_run, again.effects) == (0, report.effects)
    assert len(check(model, inputs=album, store=tmp_path, probe_samples=12).inputs) == 12


def test_the_mended_file_is_run_on_every_photograph(build, fix, album):
    report, file = fix(build("image_models") / "segmenter", inputs=album, probe_samples=1)
    assert (report.verdict, report.screening.probed) == ("mismatch", 2)
    assert (report.fix.status, file.exists(), report.fix.screening.compared) == ("proved", True, 12)
    assert [repair.op for repair in report.repairs] == ["pd_op.gelu"]


def test_generated_inputs_suit_the_model(build, check):
    report = check(build("image_models") / "detector")
    assert (report.verdict, report.inputs[0].arrays["image"].shape) == ("match", [1, 3, 64, 64])
    assert report.effects[0].message.startswith("3 of 3 boxes match; 0 missing, 0 extra")
    assert report.images.config.endswith("infer_cfg.yml")


def test_a_damaged_config_stops_photographs_but_not_generated_inputs(build, check, album, tmp_path):
    model = shutil.copytree(build("image_models") / "detector", tmp_path / "model")
    (model / "infer_cfg.yml").write_text("Preprocess: [")
    assert "without the model's config" in check(model).notes[0]
    with pytest.raises(OpdiffError, match=r"infer_cfg\.yml, line 1, is not valid YAML"):
        check(model, inputs=album)
    config = build("image_models") / "detector/infer_cfg.yml"
    assert check(model, inputs=[album / "0", config]).images.config == str(config)


def test_a_reproducer_is_made_from_a_photograph_that_the_store_has_dropped(
    build, check, album, tmp_path
):
    places = {"store": tmp_path / "store", "out": tmp_path / "out"}
    report = check(build("image_models") / "segmenter", inputs=album / "1/照片 07.jpg", **places)
    shutil.rmtree(tmp_path / "store/values")
    said = write_repro(
        tmp_path / "out", report.culprits[0].id, tmp_path / "bug", real_data=True, store=None
    )
    assert said.startswith("Wrote")


def test_no_photograph_in_a_folder_is_passed_over_nor_its_config(build, check, tmp_path):
    model = shutil.copytree(build("image_models") / "detector", tmp_path / "model")
    photograph(tmp_path / "in/a.jpg", 0)
    photograph(tmp_path / "in/b.avif", 1)
    (tmp_path / "in/a.jpg").rename(tmp_path / "in/a.jfif")
    config = (model / "infer_cfg.yml").rename(tmp_path / "in/infer_cfg.yml")
    with os.scandir(tmp_path) as entries:
        report = check(model, inputs=next(entry for entry in entries if entry.name == "in"))
    assert (len(report.inputs), report.images.config) == (2, str(config))
    with pytest.raises(OpdiffError, match="A shape is given for 'imag'"):
        check(model, inputs=tmp_path / "in", shapes={"imag": [1, 3, 32, 32]})
    (tmp_path / "in/c.HEIC").write_bytes(b"ftypheic")
    with pytest.raises(OpdiffError, match=r"c\.HEIC: its format is not read"):
        check(model, inputs=tmp_path / "in")
