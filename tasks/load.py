"""The load task."""

from prefect import task
from prefect.client.schemas.objects import State

from opdiff.diagnose import stages
from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.tasks.stage import SETTINGS, run_stage


@task(name="load", task_run_name="load", **SETTINGS)
def load(engine: Engine, request: Request) -> State[stages.Intake]:
    """Read a model's program, weights and inputs."""
    return run_stage(stages.load, engine, request)
