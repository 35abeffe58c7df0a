"""The infer-onnx task."""

from prefect import task
from prefect.client.schemas.objects import State

from opdiff.diagnose import stages
from opdiff.diagnose.first_pass import FirstPass
from opdiff.engine.engine import Engine
from opdiff.probe.recording import Recording
from opdiff.tasks.stage import SETTINGS, run_stage


@task(name="infer-onnx", task_run_name="infer-onnx", **SETTINGS)
def infer_onnx(engine: Engine, recording: Recording, exported: stages.Exported) -> State[FirstPass]:
    """Run the exports on Paddle's operands, and measure the results."""
    return run_stage(stages.infer_onnx, engine, recording, exported)
