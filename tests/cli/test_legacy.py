"""p2o-infer-debugger."""

import pytest
from helpers import read_json, run


@pytest.fixture
def debug(models):
    def call(name, *flags, **options):
        done = run("p2o-infer-debugger", "--model_dir", models / name, *flags, **options)
        assert "Traceback" not in done.stderr
        return done

    return call


SIGNATURE = ["--input_nums", 2, "--input_shapes", "(3,4),(0)", "--input_dtypes", "int64", "float32"]


def test_a_healthy_model_passes_and_its_exports_are_kept(debug, tmp_path):
    done = debug(
        "lookup",
        "--model_filename",
        "inference",
        "--save_dir",
        tmp_path,
        "--has_control_flow",
        *SIGNATURE,
    )
    report = read_json(tmp_path / "report.json")
    assert (done.returncode, report["search"]["strategy"]) == (0, "bisect")
    assert [array["shape"] for array in report["inputs"][0]["arrays"].values()] == [[3, 4], []]
    assert (tmp_path / "model.onnx").is_file()


def test_linear_search_names_the_culprit(debug):
    done = debug("masked", "--model_filename", "inference.json", "--linear_search")
    assert (done.returncode, "op 5 pd_op.roll" in done.stdout) == (1, True)


def test_traversal_prints_both_lists(debug):
    done = debug("masked", "--traversal", "--checked_op_ids", "7,8")
    assert "Error op ids: [5]\nExcluded op ids: [7]" in done.stdout


def test_print_ir_prints_the_program_and_stops(debug):
    done = debug("masked", env={"FLAGS_print_ir": "1"})
    assert (done.returncode, '[id:5] (%6) = "pd_op.roll"' in done.stdout) == (0, True)
    assert "MISMATCH" not in done.stdout


@pytest.mark.parametrize(
    "flags",
    [
        ["--traversal"],
        ["--input_nums", 3],
        ["--input_shapes", "(1,2)"],
        ["--input_shapes", "1,2"],
        ["--input_dtypes", "bool", "bool"],
    ],
)
def test_usage_errors_exit_with_2(debug, flags):
    assert debug("lookup", *flags).returncode == 2
