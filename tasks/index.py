"""The index task."""

from prefect import task
from prefect.client.schemas.objects import State

from opdiff.diagnose import stages
from opdiff.engine.engine import Engine
from opdiff.tasks.stage import SETTINGS, run_stage


@task(name="index", task_run_name="index", **SETTINGS)
def index(engine: Engine, intake: stages.Intake) -> State[stages.Cuts]:
    """List a model's ops, and cut each out alone."""
    return run_stage(stages.index, engine, intake)
