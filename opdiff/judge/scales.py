"""The kinds and steps in which differences are told. Reports need them without numpy."""

from typing import Literal

Kind = Literal["classes", "steps", "pixels", "mask", "labels", "boxes", "values", "shape"]
MAP_CELLS, MAP_LEVELS = 48, 4
# A histogram bin holds errors up to its edge; the last also holds all that are larger.
HISTOGRAM_EDGES = (0.0, *(10.0**power for power in range(-8, 2)))
