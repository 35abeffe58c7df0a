"""The repair task."""

from prefect import task
from prefect.client.schemas.objects import State

from opdiff.diagnose.diagnosis import Diagnosis
from opdiff.engine.engine import Engine
from opdiff.repair import mend
from opdiff.repair.mended import Mended
from opdiff.tasks.stage import SETTINGS, run_stage


@task(name="repair", task_run_name="repair", **SETTINGS)
def repair(engine: Engine, diagnosis: Diagnosis) -> State[Mended]:
    """Choose a fragment for each op, stitch them into one file, and prove it."""
    return run_stage(mend.repair, engine, diagnosis)
