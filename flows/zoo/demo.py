"""The demo: build a small zoo, and check and mend it on a local Prefect server."""

import sys
import tempfile
from pathlib import Path

from opdiff.defaults import scratch_for_paddle
from opdiff.engine.host import Host
from opdiff.errors import OpdiffError
from opdiff.flows.zoo.launch import run_sweep
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_paddle import BuildDemo
from opdiff.report.documents import read_report
from opdiff.report.files import write_files, writing_to
from opdiff.report.fix_terminal import show_repairs
from opdiff.report.terminal import say, show_culprits
from opdiff.report.zoo_terminal import show_sweep
from opdiff.zoo import demo_files

_CONFIG = "fix: true\nmodels:\n  - path: models/*\n"
_BUILD_TIMEOUT_S = 300


def build_models(out: Path) -> Path:
    with (
        writing_to(out),
        tempfile.TemporaryDirectory(dir=scratch_for_paddle()) as built,
        Host(1) as host,
    ):
        job = BuildDemo(str(Path(built, "models")))
        if isinstance(result := job.read(host.perform(job, out, _BUILD_TIMEOUT_S)), Failure):
            raise OpdiffError(f"Paddle could not build the demo's models: {result.message}")
        demo_files.publish(Path(built), out)
    return out / "models"


def run_demo(out: Path) -> None:
    print("Building the models, then starting a local Prefect server ...", file=sys.stderr)
    build_models(out)
    write_files(out, {"demo.yaml": _CONFIG})
    sweep = run_sweep(out / "demo.yaml", out / "store", out, local=True, quiet=False)
    for model in sweep.models:
        if model.faults:
            say()
            say((f"=== {model.name}: {model.summary}", "bold"))
            show_culprits(report := read_report(out / model.name))
            say()
            show_repairs(report)
    say()
    show_sweep(sweep, out)
