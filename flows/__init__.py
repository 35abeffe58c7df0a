"""The check of one model, the sweep of a zoo, and the engines that run their tasks."""

from opdiff import telemetry

telemetry.turn_off()
