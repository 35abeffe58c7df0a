"""A runtime in a process of its own, so that it may be another release, and may crash."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from opdiff.jobs.failure import FailedError
from opdiff.runtimes.runners.providers import RUNNERS
from opdiff.targets import TARGETS

HANG_SECONDS = 30


class RuntimeProcess:
    """``packages`` is a folder that is searched before the installed ones."""

    def __init__(self, target, packages=None):
        self.target, self.packages, self.process = target, packages, None

    def run(self, content, outputs, samples, constants=()):
        """The outputs for each sample. Raises FailedError, or ChildProcessError for a crash."""
        if self.process is None:
            path = os.pathsep.join(filter(None, [self.packages, os.environ.get("PYTHONPATH")]))
            self.process = subprocess.Popen(
                [sys.executable, __file__, self.target.provider],
                env={**os.environ, "PYTHONPATH": path},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        pickle.dump((content, outputs, samples, constants), self.process.stdin)
        self.process.stdin.flush()
        try:
            results, refusal = pickle.load(self.process.stdout)
        except EOFError:
            code, self.process = self.process.wait(), None
            raise ChildProcessError(f"it ended with code {code}") from None
        if refusal:
            raise FailedError("refused", refusal)
        return results


def serve(provider):
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with tempfile.TemporaryDirectory() as folder:
        while sys.stdin.buffer.peek():
            content, outputs, samples, constants = pickle.load(sys.stdin.buffer)
            signal.alarm(HANG_SECONDS)
            try:
                target = TARGETS[provider].for_part(constants)
                runner = RUNNERS[provider](content, Path(folder, "objects"), target)
                reply = [runner.run(outputs, feeds) for feeds in samples], None
            except FailedError as error:
                reply = None, str(error)
            signal.alarm(0)
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
