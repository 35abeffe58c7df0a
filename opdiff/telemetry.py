"""Turn off the telemetry of Prefect and DVC. Call this before either is imported."""

import os

OFF = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DVC_NO_ANALYTICS": "1",
}


def turn_off() -> None:
    os.environ.update(OFF)
