"""The stages of a check as Prefect tasks. diagnose/stages.py holds their order."""

from opdiff import telemetry

telemetry.turn_off()
