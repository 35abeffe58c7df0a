"""Shapes, sizes and ages as people type them, and the one request that they all come to."""

import pytest
import typer

import opdiff as api
from opdiff.cli.app import app
from opdiff.errors import OpdiffError
from opdiff.options import CHECK_ONLY, FixOptions, Options, parse_age, parse_shape, parse_size
from opdiff.store.store import Store
from opdiff.zoo.config import parse_config
from opdiff.zoo.members import expand


@pytest.mark.parametrize(
    "text", ["1,3,224,224", "1x3x224x224", "[1, 3, 224, 224]", "(1, 3, 224, 224,)", "1 3 224 224"]
)
def test_shapes_are_read_as_people_type_them(text):
    assert parse_shape(text) == (1, 3, 224, 224)


def test_sizes_and_ages():
    assert (parse_size("3GB"), parse_size("1.5 MiB"), parse_age("2 days")) == (
        3 * 2**30,
        3 * 2**19,
        172_800,
    )


def test_every_option_has_a_flag():
    commands = typer.main.get_command(app).commands
    check, fix = ({p.name for p in commands[name].params} for name in ("check", "fix"))
    # --tolerance gives op_tolerances too.
    assert Options.model_fields.keys() - check == {"op_tolerances"}
    assert {*Options.model_fields, *FixOptions.model_fields} - fix == {"op_tolerances", *CHECK_ONLY}


class AskedError(Exception):
    pass


def test_the_command_line_the_api_and_a_config_ask_for_the_same(tmp_path, monkeypatch):
    def asked(call):
        with pytest.raises(AskedError) as stop:
            call()
        return stop.value.args[0]

    def stop(request, *_, **__):
        raise AskedError(request)

    for module in ("launch", "api"):
        monkeypatch.setattr(f"opdiff.{module}.run_check", stop)
    model, out = tmp_path / "m", tmp_path / "out"
    words = ["fix", str(model), "-o", str(out / "model.onnx"), "--provider", "OpenVINO"]
    words += ["--pin", "x=-1,3", "--end-before", "nms,3", "--end-before", "4", "--range", "0,9"]
    words += ["--tolerance", "1e-3", "--tolerance", "gelu=0.1"]
    keywords = {
        "provider": "openvino", "pin": {"x": [-1, 3]}, "end_before": ["nms", 3, 4],
        "ranges": {"": [0, 9]}, "tolerance": 0.001, "op_tolerances": {"gelu": 0.1},
    }  # fmt: skip
    entry = {"path": "m", "fix": True, "remedies": False, **keywords}
    (member,) = expand(parse_config(str({"models": [entry]}).encode(), "zoo"), tmp_path)
    typed, called, configured = (
        (request.model, request.output, request.options, request.fix)
        for request in (
            asked(lambda: app(words, standalone_mode=False)),
            asked(lambda: api.fix(model, out / "model.onnx", **keywords)),
            member.request(Store.open(tmp_path / "store"), out, print),
        )
    )
    assert typed == called == configured
    assert (typed[2].opset, typed[3].end_before) == (17, ("nms", "3", "4"))


def test_a_keyword_that_is_not_an_option_is_named():
    with pytest.raises(OpdiffError, match=r"opsett: unknown key\. Did you mean 'opset'"):
        api.check("m", opsett=17)
    with pytest.raises(OpdiffError, match="strategy: only `check` has"):
        api.fix("m", "m.onnx", strategy="bisect")
    with pytest.raises(OpdiffError, match="provider: Input should be 'cpu', 'cuda'"):
        api.check("m", provider="reference")
