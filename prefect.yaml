# Deploy the nightly sweep to a work pool whose workers have opdiff installed:
#   prefect work-pool create opdiff --type process
#   prefect deploy --all
#   prefect worker start --pool opdiff
# If the server is killed during a run, see docs/prefect.md, "Work pools".
name: opdiff

pull: []

deployments:
  - name: nightly
    entrypoint: opdiff.flows.zoo.sweep.sweep_flow
    parameters:
      config: configs/demo.yaml
      out: opdiff-out
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool:
      name: opdiff
      job_variables:
        # The folder that the paths above are relative to, on the worker.
        working_dir: "{{ $PWD }}"
        env:
          DO_NOT_TRACK: "1"
          DVC_NO_ANALYTICS: "1"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
