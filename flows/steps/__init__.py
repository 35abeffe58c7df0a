"""The steps of one check. None imports Prefect: each hands its jobs to an engine."""
