"""The infer-paddle task."""

from prefect import task
from prefect.client.schemas.objects import State

from opdiff.diagnose import stages
from opdiff.engine.engine import Engine
from opdiff.probe.recording import Recording
from opdiff.tasks.stage import SETTINGS, run_stage


@task(name="infer-paddle", task_run_name="infer-paddle", **SETTINGS)
def infer_paddle(engine: Engine, intake: stages.Intake) -> State[Recording]:
    """Run the model in Paddle, and record every value."""
    return run_stage(stages.infer_paddle, engine, intake)
