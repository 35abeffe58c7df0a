stages:
  models:
    cmd: opdiff demo --models-only --out .opdiff
    deps:
      - opdiff/runtimes/paddle/demo_models.py
      - requirements.lock
    outs:
      - .opdiff/models
      - .opdiff/photos
      - .opdiff/detector_infer.tar
  sweep:
    cmd: opdiff sweep configs/demo.yaml --store .opdiff/store --out reports
    # opdiff decides op by op what to redo, from more than DVC can see.
    always_changed: true
    deps:
      - configs/demo.yaml
      - .opdiff/models
    metrics:
      - reports/metrics.json:
          cache: false
