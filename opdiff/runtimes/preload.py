"""What a launcher runs: `python -m ... cpu|gpu`. It imports the runtimes, then serves jobs.

A GPU build of Paddle starts CUDA when it is imported, and CUDA does not survive a fork. So the
fork server for the CPU sees no GPU, and the children of the one for the GPU import Paddle
themselves.
"""

import gc
import sys
import warnings
from importlib import import_module

from opdiff.processes.launchers import serve_launcher

_CHILD, _FOR_GPU = "opdiff.runtimes.child", "opdiff.runtimes.onnx.graphs"


def _preload() -> None:
    warnings.simplefilter("ignore")
    gc.disable()
    import_module(_FOR_GPU if sys.argv[1] == "gpu" else _CHILD)
    gc.freeze()
    gc.enable()


def main() -> None:
    serve_launcher(_preload, lambda *given: import_module(_CHILD).serve(*given))


if __name__ == "__main__":
    main()
