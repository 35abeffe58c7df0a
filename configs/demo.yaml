# The demo zoo. Build its models first, or let `dvc repro` do both steps:
#   opdiff demo --models-only --out .opdiff
#   opdiff sweep configs/demo.yaml
defaults:
  opset: 17

models:
  - path: ../.opdiff/models/*

schedule:
  cron: "0 2 * * *"
  timezone: UTC

# Remove an entry to see its fault fail the sweep.
accept:
  - op: gelu
    attributes: { approximate: true }
    reason: paddle2onnx 2.1 exports the exact form instead of the tanh approximation.
  - op: leaky_relu
    reason: paddle2onnx 2.1 misreads a slope that is stored as float64.
  - op: roll
    model: ring_buffer
    reason: paddle2onnx 2.1 drops a shift that is longer than the axis.
  - op: cumprod
    kind: unsupported
    reason: paddle2onnx 2.1 has no converter for it.
