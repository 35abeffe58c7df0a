"""The compare task."""

from prefect import task
from prefect.client.schemas.objects import State

from opdiff.diagnose import stages
from opdiff.diagnose.diagnosis import Diagnosis
from opdiff.diagnose.first_pass import FirstPass
from opdiff.engine.engine import Engine
from opdiff.tasks.stage import SETTINGS, run_stage


@task(name="compare", task_run_name="compare", **SETTINGS)
def compare(engine: Engine, exported: stages.Exported, first: FirstPass) -> State[Diagnosis]:
    """Judge the measurements, follow up what differs, and name the culprits."""
    return run_stage(stages.compare, engine, exported, first)
