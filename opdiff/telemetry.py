"""Turn off the telemetry of Prefect, DVC and ONNX Runtime. Call this before they are imported."""

import os

OFF = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DVC_NO_ANALYTICS": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


def turn_off() -> None:
    os.environ.update(OFF)
