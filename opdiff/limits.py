"""Hard limits, set well above real use. docs/limits.md lists them."""

MAX_OPS = 500_000
MAX_NESTING = 64
MAX_LOOP_ITERATIONS = 1_000_000
MAX_GENERATED_BYTES = 4 * 2**30
MAX_IMAGE_PIXELS = 2**26
MAX_UNPACKED_BYTES = 64 * 2**30
MAX_ARCHIVE_MEMBERS = 100_000

# Protobuf holds 2 GiB, the graph included.
MAX_INLINE_WEIGHT_BYTES = 2**31 - 2**26
# The converter holds five copies of the weights that it is given, so it gets no more than this.
MAX_CONVERTED_WEIGHT_BYTES = 2**29
# A whole export keeps a tensor of this size as an object of its own.
EXTERNAL_TENSOR_BYTES = 2**18

# A probe rebuilds a tensor array element by element, so each length is an export of its own.
MAX_ARRAY_LENGTHS = 16
MAX_ARRAY_ELEMENTS = 2_000

# Past the first iterations, this many are checked for each doubling of the count.
SAMPLES_PER_DOUBLING = 16

# Whole-model work may take this many times the time-out of one op.
WHOLE_MODEL_TIMEOUT_FACTOR = 10

# Follow-up work that costs a whole-model run each time.
MAX_SEARCH_ROUNDS = 16
MAX_SHARES = 12
MAX_REMEDY_EXPORTS = 6
MAX_REPAIR_ROUNDS = 8
# After a refusal, `fix` converts the model with other flags at most this many times.
MAX_WAYS_TRIED = 6

# An op may have this many lowerings.
MAX_LOWERINGS = 3

# `fix` goes on adding samples while all of them together stay within both of these.
SAMPLED_STEPS = 700
SAMPLED_ELEMENTS = 2**22
# After its first run, a model is timed for this long, but at least once and at most so many times.
# A long first run is the only one.
TIMING_S, TIMED_RUNS, LONG_RUN_S = 0.02, 20, 0.3
# Of more photographs than this, ops are probed on this many, and outputs compared on all.
PROBED_PHOTOGRAPHS = 4
# On a GPU each session has handles and an arena of its own, and each child a context.
GPU_CHILDREN, GPU_SESSIONS = 2, 4
# Of the samples that calibrate an int8 file, so many also correct its biases.
MAX_BIAS_SAMPLES = 8
