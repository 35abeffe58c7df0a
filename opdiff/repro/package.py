"""Write a folder for a bug report: a culprit as a model of its own, verified to still fail."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.defaults import scratch_for_paddle
from opdiff.diagnose.request import Request
from opdiff.diagnose.stages import run_stages
from opdiff.diagnose.work import report_of
from opdiff.engine.engine import Engine
from opdiff.engine.host import Host
from opdiff.errors import OpdiffError
from opdiff.jobs.export import Export, Recipe
from opdiff.judge.rules import tolerance_for
from opdiff.options import Options
from opdiff.probe.cases import OpCase
from opdiff.probe.exports import export_model, save_exports
from opdiff.probe.model import load_model
from opdiff.probe.user_code import use_libraries
from opdiff.program.model import CUSTOM
from opdiff.program.weights import write_weights
from opdiff.report import bug_report
from opdiff.report.documents import read_report
from opdiff.report.files import RUN_FILE, write_files, writing_to
from opdiff.report.schema import Culprit
from opdiff.repro.isolate import arrays_of, isolate
from opdiff.repro.shrink import TIME_LIMIT_S, synthetic_cases
from opdiff.store.store import Store

_CARRIED_OVER = {"optimize", "fp16", "provider", "tf32", "tolerance", "op_tolerances"}


def _places(out_dir: Path) -> dict[str, Path]:
    try:
        run = json.loads((out_dir / RUN_FILE).read_bytes())
        names = "store", "model", "cwd", *(["weights"] if "weights" in run else [])
        return {name: Path(run[name]) for name in names}
    except (OSError, ValueError, KeyError, TypeError):
        raise OpdiffError(
            f"{out_dir / RUN_FILE} is missing or damaged. Run the check again."
        ) from None


def _save(engine: Engine, case: OpCase, folder: Path) -> None:
    arrays = arrays_of(engine, case.operands)
    with writing_to(folder):
        (folder / "model.json").write_bytes(case.cut.text.encode())
        if case.cut.weights:
            write_weights(folder / "model.pdiparams", [arrays[p.name] for p in case.cut.weights])
        inputs: dict[str, Any] = {port.name: arrays[port.name] for port in case.cut.inputs}
        # Before numpy 2.2, `allow_pickle=False` here would be saved as one more array.
        np.savez(folder / "inputs.npz", **inputs)


def _package(
    engine: Engine, options: Options, culprit: Culprit, folder: Path, real_data: bool
) -> bool:
    """Check the saved model, and complete the folder. Says whether its script finds the fault."""
    request = Request(folder / "model.json", options, [dict(np.load(folder / "inputs.npz"))])
    try:
        report = engine.retrying(lambda: report_of(run_stages(engine, request)[0]))
    except OpdiffError:
        return False
    twin = next((c for c in report.culprits if (c.op, c.kind) == (culprit.op, culprit.kind)), None)
    # The script sees outputs only, so the fault must show there.
    if twin is None or (report.verdict == "mismatch" and all(o.agrees for o in report.outputs)):
        return False
    settings = {
        "opset": report.export.opset, "optimize": options.optimize, "fp16": options.fp16,
        "provider": options.provider, "tf32": options.tf32, "timeout": 120,
        "tolerance": tolerance_for(options, twin.op),
    }  # fmt: skip
    write_files(
        folder, {"settings.json": json.dumps(settings, indent=1), "repro.py": bug_report.script()}
    )
    env = {"FLAGS_print_ir": "0", "PYTHONIOENCODING": "utf-8", "TMPDIR": str(folder.parent)}
    done = subprocess.run(
        [sys.executable, "-B", "repro.py"], cwd=folder, capture_output=True, check=False,
        env={**os.environ, **env}, encoding="utf-8",
    )  # fmt: skip
    # Python too exits with 1 for an exception, but then prints to stderr.
    if done.returncode != 1 or not done.stdout:
        return False
    recipe = Recipe(options.opset, options.optimize, options.fp16)
    export = export_model(engine, load_model(engine, folder / "model.json"), recipe)
    if isinstance(export, Export):
        save_exports(engine, {"model": export}, folder)
    write_files(folder, {"README.md": bug_report.bug_report(report, twin, real_data, done.stdout)})
    return True


def write_repro(
    out_dir: Path,
    op_id: int,
    out: Path,
    *,
    real_data: bool,
    store: Path | None,
    op_libraries: Sequence[Path] = (),
) -> str:
    """Returns what to tell the user. Nothing is written unless the fault was reproduced."""
    report, places = read_report(out_dir), _places(out_dir)
    culprit = next((c for c in report.culprits if c.id == op_id), None)
    if culprit is None:
        ids = ", ".join(str(c.id) for c in report.culprits) or "none"
        raise OpdiffError(f"Op {op_id} is not a culprit. The culprits of {out_dir} are: {ids}.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise OpdiffError(f"{out} exists and is not an empty folder. Give a new one.")
    if culprit.component == "onnx_file":
        raise OpdiffError(
            f"A fresh export of op {op_id} does not have this fault, so it cannot be reproduced: "
            "it lies in the ONNX file alone. Export the model again."
        )
    if culprit.op.startswith(CUSTOM):
        raise OpdiffError(
            f"Op {op_id} is a custom op, so there is no bug to report. Give `opdiff fix` a "
            "lowering of it with --lowering."
        )
    checked = Options(**report.options)
    options = Options(
        **checked.model_dump(include=_CARRIED_OVER),
        opset=min(max(report.export.opset, 7), 23), timeout=min(checked.timeout, TIME_LIMIT_S),
    )  # fmt: skip
    with (
        tempfile.TemporaryDirectory(prefix="opdiff-repro-", dir=scratch_for_paddle()) as scratch,
        Host() as host,
        Engine(Store.open(store or places["store"]), host) as engine,
    ):
        engine.restart()
        use_libraries(engine, op_libraries)
        isolated = isolate(engine, report, culprit, places, options)
        engine.timeout = options.timeout

        def packaged(case: OpCase) -> Path | None:
            _save(engine, case, folder := Path(tempfile.mkdtemp(dir=scratch), "model"))
            # A check leaves history behind, so it gets a store that is thrown away.
            with Engine(Store.open(Path(scratch, "store")), host) as apart:
                return folder if _package(apart, options, culprit, folder, real_data) else None

        cases = [isolated.case] if real_data else synthetic_cases(isolated)
        if folder := next(filter(None, map(packaged, cases)), None):
            with writing_to(out):
                shutil.copytree(folder, out, dirs_exist_ok=True)
            data = "YOUR REAL operands and weights" if real_data else "synthetic data only"
            wrote = f"Wrote {out}, with {data}. Its repro.py fails while the fault exists."
            return "\ntime-out: ".join([wrote, *engine.timeouts])
        if not real_data and packaged(isolated.case):
            raise OpdiffError(
                f"Only your real data makes op {op_id} fail; no synthetic data did. "
                "Add --real-data to put its operands and weights in the reproducer."
            )
    message = f"Op {op_id} does not fail as a model of its own, so there is no reproducer."
    raise OpdiffError("\ntime-out: ".join([message, *engine.timeouts]))
