"""The repair task."""

from prefect import task
from prefect.client.schemas.objects import State

from opdiff.diagnose import repairs
from opdiff.diagnose.diagnosis import Diagnosis
from opdiff.engine.engine import Engine
from opdiff.repair.convert import Converted
from opdiff.tasks.stage import SETTINGS, run_stage


@task(name="repair", task_run_name="repair", **SETTINGS)
def repair(engine: Engine, diagnosis: Diagnosis) -> State[Converted]:
    """Choose a fragment for each op, stitch them into one file, and prove it."""
    return run_stage(repairs.repair, engine, diagnosis)
