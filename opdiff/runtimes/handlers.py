"""Which function performs each kind of job."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from opdiff.jobs import draws, export, infer_onnx, infer_paddle, load, repair, synthetic, user_code
from opdiff.jobs.fills import TryFills
from opdiff.jobs.job import Job
from opdiff.jobs.summary import DescribeFile, TimeOnnx, TimePaddle
from opdiff.onnx_writer import external_data, fragments, user_lowerings
from opdiff.runtimes import summary
from opdiff.runtimes.onnx import adapt, align, converter, int8_steps, runs
from opdiff.runtimes.onnx.fills import try_fills
from opdiff.runtimes.paddle import cases, demo_models, legacy, op_libraries, record, replay, whole
from opdiff.runtimes.paddle.draws import compare_draws
from opdiff.runtimes.runners import gpu
from opdiff.runtimes.workspace import Workspace


def _prepare_stitching(workspace: Workspace, job: repair.PrepareStitching) -> repair.Prepared:
    import_module("opdiff.onnx_writer.stitch.save")
    return repair.Prepared()


def _stitch(workspace: Workspace, job: repair.Stitch) -> repair.Stitched:
    """onnx_writer/models.py says why the import is here."""
    from opdiff.onnx_writer.stitch import save

    return save.stitch(workspace, job)


_PAIRS: list[tuple[type[Job[Any]], Callable[[Workspace, Any], Any]]] = [
    load.Translate.performed_by(legacy.translate),
    load.ImportOnnx.performed_by(converter.import_onnx),
    export.ExportCut.performed_by(converter.export_cut),
    export.ExportModel.performed_by(converter.export_model),
    export.ExportFiles.performed_by(converter.export_files),
    export.TryConverter.performed_by(converter.try_converter),
    export.JoinWeights.performed_by(converter.join_weights),
    infer_paddle.RecordTrace.performed_by(record.trace),
    infer_paddle.RunModel.performed_by(whole.run_model),
    infer_paddle.InferShapes.performed_by(record.symbolic_shapes),
    infer_paddle.RunNatively.performed_by(replay.native),
    infer_paddle.RunOriginal.performed_by(legacy.run_original),
    infer_paddle.FindEqualValues.performed_by(replay.find_equal_values),
    infer_paddle.RunOps.performed_by(replay.run_ops),
    infer_paddle.BuildDemo.performed_by(demo_models.build),
    infer_onnx.Measure.performed_by(runs.measure_run),
    infer_onnx.Tap.performed_by(runs.tap),
    infer_onnx.Referee.performed_by(replay.referee),
    infer_onnx.Alter.performed_by(replay.alter),
    infer_onnx.Repeat.performed_by(replay.repeat),
    infer_onnx.Align.performed_by(align.align),
    infer_onnx.FindGpu.performed_by(gpu.find_gpu),
    synthetic.TryCases.performed_by(cases.try_cases),
    draws.CompareDraws.performed_by(compare_draws),
    draws.RecordDraws.performed_by(whole.record_draws),
    repair.Lower.performed_by(fragments.lower_cut),
    user_code.ListOps.performed_by(op_libraries.list_ops),
    user_code.ListLowerings.performed_by(user_lowerings.list_lowerings),
    user_code.LowerByUser.performed_by(user_lowerings.lower_by_user),
    repair.Fold.performed_by(fragments.fold),
    repair.Adapt.performed_by(adapt.adapt),
    repair.PrepareStitching.performed_by(_prepare_stitching),
    repair.Stitch.performed_by(_stitch),
    repair.RenameData.performed_by(external_data.rename_data),
    repair.CountDiffering.performed_by(runs.count_differing),
    repair.MeasureWithSlack.performed_by(runs.measure_with_slack),
    repair.TakeTallies.performed_by(runs.take_tallies),
    TryFills.performed_by(try_fills),
    repair.CountSteps.performed_by(int8_steps.count_steps),
    repair.ToFloat16.performed_by(fragments.to_float16),
    DescribeFile.performed_by(summary.describe),
    TimeOnnx.performed_by(summary.time_onnx),
    TimePaddle.performed_by(summary.time_paddle),
]
HANDLERS = {kind.KIND: (kind, function) for kind, function in _PAIRS}
