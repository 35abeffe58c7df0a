"""Prefect and Dask: the flows, their artifacts, the server and the cluster."""

from opdiff import telemetry

telemetry.turn_off()
