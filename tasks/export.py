"""The instrument-export task."""

from prefect import task
from prefect.client.schemas.objects import State

from opdiff.diagnose import stages
from opdiff.engine.engine import Engine
from opdiff.tasks.stage import SETTINGS, run_stage


@task(name="instrument-export", task_run_name="instrument-export", **SETTINGS)
def export(engine: Engine, cuts: stages.Cuts) -> State[stages.Exported]:
    """Convert the whole model, and each op alone, to ONNX."""
    return run_stage(stages.export, engine, cuts)
