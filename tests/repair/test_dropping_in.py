"""What makes a file fit where it is deployed: its names, its metadata, and a folder around it."""

import functools
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import PIR_VERSION, ROWS, chain
from typer.testing import CliRunner

from opdiff import limits
from opdiff.cli.app import app
from opdiff.diagnose.request import destination, make_request
from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError
from opdiff.options import make_fix_options, make_settings
from opdiff.pipeline import check_model
from opdiff.program import spell
from opdiff.program.metadata import read_dictionary, read_value
from opdiff.program.model import Type
from opdiff.store.store import Store
from opdiff.zoo.config import parse_config
from opdiff.zoo.members import expand

CONFIG = "PostProcess:\n  character_dict:\n  - \u3000\n  - 中\n  - ' '\n  - ''''\n  - ~\n  - 0\n"
CHARACTERS = ["\u3000", "中", " ", "'", "~", "0"]


@pytest.fixture(scope="module")
def write(host, tmp_path_factory):
    store = Store.open(tmp_path_factory.mktemp("store"))

    def run(folder, output, inputs=None, **options):
        settings = make_settings({"diagnosis": False, **options}, fixing=True)
        request = make_request(store, folder, inputs, **destination(output), **settings)
        with Engine(store, host) as engine:
            return check_model(engine, request)

    return run


def saved(folder, ops):
    header = {"magic": "pir", "trainable": True, "version": PIR_VERSION}
    (folder / "inference.json").write_text(spell.document(header, ops))
    return folder


def declared(report):
    return {t.name: t.shape for t in (*report.fix.summary.inputs, *report.fix.summary.outputs)}


def metadata_of(file):
    return {entry.key: entry.value for entry in onnx.load(file).metadata_props}


@pytest.fixture(scope="module")
def towers(tmp_path_factory):
    """a + b, and tanh(c), whose rows are as many only by chance."""
    grid = Type("tensor", "float32", (-1, -1))
    ops = [spell.data(1, "a", grid), spell.data(2, "b", grid), spell.data(3, "c", ROWS)]
    ops += [spell.op("1.add", [1, 2], {4: grid}), spell.op("1.tanh", [3], {5: ROWS})]
    ops += [spell.fetch(4, 6, "sum", 0, grid), spell.fetch(5, 7, "other", 1, ROWS)]
    return saved(tmp_path_factory.mktemp("towers"), ops)


def test_one_batch_has_one_name_and_another_batch_another(write, towers, tmp_path):
    assert declared(write(towers, tmp_path / "a.onnx")) == {
        "a": ["a_0", "a_1"], "b": ["a_0", "b_1"], "c": ["c_0", 8],
        "sum": ["a_0", "sum_1"], "other": ["c_0", 8],
    }  # fmt: skip


def test_tensors_may_swap_names_and_equal_axes_may_share_one(write, towers, tmp_path):
    rename = {"a": "c", "c": "a", "sum": "和", "a_0": "n", "a_1": "w", "sum_1": "w", "b_0": "m"}
    assert declared(write(towers, tmp_path / "a.onnx", rename=rename)) == {
        "c": ["n", "w"], "b": ["m", "b_1"], "a": ["c_0", 8], "和": ["n", "w"], "other": ["c_0", 8],
    }  # fmt: skip


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"rename": {"summ": "y"}}, "no input, output or dynamic axis 'summ' .* mean 'sum'"),
        ({"rename": {"c_1": "w"}}, "dynamic axis 'c_1'"),
        ({"rename": {"other_1": "w"}}, "dynamic axis 'other_1'"),
        ({"rename": {"a": "sum"}}, "'a' and 'sum' would both be named 'sum'"),
        ({"rename": {"a_1": "a_0"}}, "a_0 and a_1 cannot both be named 'a_0': they are 2 and 32"),
        ({"rename": {"a": ""}}, "rename.a: '' is not a name"),
        ({"rename": {"a": "opdiff.trips"}}, "reserved"),
        ({"metadata": {"opdiff.limits": "[]"}}, "metadata.opdiff.limits: .* reserved"),
        ({"metadata": {"key": "\udcff"}}, "not text in UTF-8"),
        ({"metadata": {"key": "@nowhere"}}, "Cannot read the metadata file nowhere"),
    ],
)
def test_a_bad_name_is_refused(write, towers, tmp_path, options, said):
    with pytest.raises(OpdiffError, match=said):
        write(towers, tmp_path / "a.onnx", **options)
    assert not (tmp_path / "a.onnx").exists()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--rename", "x"], "--rename x has no value"),
        (["--metadata", "k=a=1", "--metadata", "k=b=1"], "two values for 'k'"),
    ],
)
def test_a_flag_needs_one_value_for_each_name(flags, said):
    with pytest.raises(OpdiffError, match=said):
        CliRunner().invoke(app, ["fix", "m", "-o", "a.onnx", *flags], catch_exceptions=False)


@pytest.mark.parametrize(
    "options",
    [{"fp16": True}, {"int8": True}, {"targets": "opencv,tensorrt"}, {"probe_samples": 1}],
    ids=lambda options: next(iter(options)),
)
def test_names_and_metadata_change_nothing_else(write, tmp_path, options):
    folder = chain(tmp_path / "m", ["dense", "relu", "dense"], width=64)
    inputs = list(np.random.default_rng(0).standard_normal((3, 16, 64), "float32"))
    run = functools.partial(write, folder, inputs=inputs, **options)
    run(tmp_path / "plain.onnx")
    # The new name of the input is one that a weight has.
    rename = {"x": "dense_0.w_0", "out": "y", "x_0": "n"}
    report = run(tmp_path / "named.onnx", rename=rename, metadata={"labels": "猫=1"})
    assert declared(report) == {"dense_0.w_0": ["n", 64], "y": ["n", 64]}
    assert metadata_of(tmp_path / "named.onnx")["labels"] == "猫=1"
    plain, named = (onnx.load(tmp_path / f"{name}.onnx").graph for name in ("plain", "named"))
    assert Counter(n.op_type for n in plain.node) == Counter(n.op_type for n in named.node)
    assert {t.raw_data for t in plain.initializer} == {t.raw_data for t in named.initializer}


def test_a_folder_gets_the_file_with_its_data_and_the_config(write, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_INLINE_WEIGHT_BYTES", 100)
    folder, output = chain(tmp_path / "m", ["dense"], width=32), tmp_path / "deployed"
    (folder / "inference.yml").write_text(CONFIG, encoding="utf-8")
    (folder / "scaler.pkl").write_bytes(b"any")
    report = write(folder, output, rename={"x": "image"})
    names = ["inference.onnx", "inference.onnx.data", "inference.yml", "scaler.pkl"]
    assert report.fix.files == [str(output / name) for name in names]
    assert (output / "inference.yml").read_text(encoding="utf-8") == CONFIG
    assert metadata_of(output / "inference.onnx")["character"].splitlines() == CHARACTERS
    assert write(folder, output).exit_code == write(folder, folder).exit_code == 0
    (output / "inference.yml").write_text("mine")
    with pytest.raises(OpdiffError, match=r"inference\.yml differs from"):
        write(folder, output)
    assert (output / "inference.yml").read_text() == "mine"
    (folder / "inference.onnx").write_text("the vendor's")
    with pytest.raises(OpdiffError, match="was not written by opdiff"):
        write(folder, folder)
    assert (folder / "inference.onnx").read_text() == "the vendor's"


def test_a_name_that_starts_with_a_tilde_need_not_be_a_home(write, tmp_path):
    with pytest.raises(OpdiffError, match="~labels"):
        write(chain(tmp_path / "m", ["tanh"]), tmp_path / "a.onnx", metadata={"k": "@~labels"})


def test_what_names_a_folder(tmp_path):
    (tmp_path / "v1.0").mkdir()
    (tmp_path / "file").touch()
    names = {"v1.0": True, "v2.0/": True, "new": True, "file": False, "new.onnx": False}
    assert {name: "with_config" in destination(f"{tmp_path}/{name}") for name in names} == names


def test_a_dictionary_that_would_shift_is_left_out_and_the_users_own_wins(write, tmp_path):
    folder, file = chain(tmp_path / "m", ["tanh"]), tmp_path / "a.onnx"
    (folder / "inference.yml").write_text(CONFIG.replace("' '", " "), encoding="utf-8")
    assert "Item 3 of character_dict" in write(folder, file).fix.notes[-1]
    assert "character" not in metadata_of(file)
    (keys := tmp_path / "keys.txt").write_text("a\nb\n")
    assert write(folder, file, metadata={"character": keys}).fix.notes == []
    assert metadata_of(file)["character"] == "a\nb"
    with pytest.raises(OpdiffError, match="one of the files to read"):
        write(folder, keys, metadata={"character": keys})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_people_save_them(tmp_path, encoding, newline):
    (file := tmp_path / "file").write_text(CONFIG, encoding, newline=newline)
    assert read_dictionary(file)["character"].splitlines() == CHARACTERS
    file.write_text(" \n中\n \n", encoding, newline=newline)
    assert (read_value(f"@{file}"), read_value("@@me")) == (" \n中\n ", "@me")
    for content, said in (("中".encode("gbk"), "not in UTF-8"), ("\n".encode(encoding), "empty")):
        file.write_bytes(content)
        with pytest.raises(OpdiffError, match=said):
            read_value(f"@{file}")


def test_a_zoos_metadata_file_is_relative_to_its_config(tmp_path):
    text = b"fix: true\nmodels: [{path: m, metadata: {keys: '@{path}/keys.txt', release: 3}}]"
    (member,) = expand(parse_config(text, "zoo.yaml"), tmp_path)
    wanted = make_fix_options(metadata={"keys": Path(tmp_path, "m/keys.txt"), "release": "3"})
    assert member.fix_options.metadata == wanted.metadata


def test_without_passes_nothing_is_folded(write, tmp_path):
    ops = [spell.data(1, "x", ROWS), *(spell.op("1.tanh", [1], {k: ROWS}) for k in (2, 3))]
    ops += [spell.op("1.add", [2, 3], {4: ROWS}), spell.fetch(4, 5, "out", 0, ROWS)]
    folder, nodes = saved(tmp_path, ops), []
    for passes in (True, False):
        report = write(folder, tmp_path / "a.onnx", passes=passes)
        nodes.append((report.fix.summary.file.nodes, report.fix.notes))
    assert nodes == [(2, []), (3, [])]


def test_a_model_that_draws_is_renamed_too(write, tmp_path):
    ops = [spell.data(1, "x", ROWS), spell.op("1.sigmoid", [1], {2: ROWS})]
    ops += [spell.op("1.bernoulli", [2], {3: ROWS}), spell.fetch(3, 4, "out", 0, ROWS)]
    inputs = list(np.random.default_rng(0).standard_normal((2, 4, 8), "float32"))
    options = {"probe_samples": 1, "rename": {"x": "logits"}}
    report = write(saved(tmp_path, ops), tmp_path / "a.onnx", inputs, **options)
    assert (report.fix.screening.compared, list(declared(report))) == (2, ["logits", "out"])
