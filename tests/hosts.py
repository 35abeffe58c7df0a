"""Dask workers as on other hosts: each has a network and a folder that no other process has."""

import contextlib
import itertools
import os
import re
import shlex
import shutil

from helpers import run, start, wait_for

_QUIET = "--no-dashboard", "--dashboard-address"
# Tests of one run may build networks at once.
_subnets = itertools.count(os.getpid() % 60 * 4)


def can_isolate():
    return bool(shutil.which("ip")) and run("unshare", "--net", "--mount", "true").returncode == 0


class Hosts:
    """The scheduler listens on a bridge that leads nowhere else, or without rights on loopback.

    ``hidden`` is the coordinator's folder, over which each worker has an empty one.
    """

    def __init__(self, stack, folder, hidden):
        self.stack, self.folder, self.hidden = stack, folder, hidden
        self.isolated, self.workers = can_isolate(), {}
        self.bridge, self.subnet = f"opd{os.getpid()}", f"198.18.{next(_subnets) % 256}"
        self.host = f"{self.subnet}.1" if self.isolated else "127.0.0.1"
        if self.isolated:
            self._ip("link add", self.bridge, "type bridge")
            stack.callback(self._ip, "link delete", self.bridge)
            self._ip(f"address add {self.host}/24 dev", self.bridge)
            self._ip("link set", self.bridge, "up")
        flags = "--host", self.host, "--port", 0, *_QUIET, "127.0.0.1:0"
        self.scheduler = self._start("scheduler", ["dask", "scheduler", *flags])
        self.address = wait_for(
            lambda: re.search(rf"tcp://{self.host}:\d+", self.log("scheduler"))
        )[0]

    def _ip(self, *words):
        done = run("ip", *" ".join(words).split())
        assert done.returncode == 0, done.stderr

    def _start(self, name, command, env=None):
        (home := self.folder / name).mkdir(parents=True)
        log = self.stack.enter_context((home / "log").open("w"))
        own = {"TMPDIR": str(home), "OPDIFF_STORE": str(home / "store"), "NO_PROXY": "*"}
        process = start(*command, stdout=log, cwd=home, env=own | (env or {}))
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def log(self, name):
        return (self.folder / name / "log").read_text()

    def add(self, name, env=None):
        number = len(self.workers) + 2
        host = f"{self.subnet}.{number}" if self.isolated else self.host
        command = ["dask", "worker", self.address, "--no-nanny", "--nthreads", "1", "--name", name]
        command += ["--host", host, *_QUIET, "127.0.0.1:0"]
        if self.isolated:
            end = f"{self.bridge}-{number}"
            outside = f"nsenter --target {os.getpid()} --net"
            script = " && ".join([
                f"ip link add eth0 type veth peer name {end} netns {os.getpid()}",
                f"ip address add {host}/24 dev eth0", "ip link set eth0 up", "ip link set lo up",
                f"{outside} ip link set {end} master {self.bridge} up",
                f"mount -t tmpfs none {shlex.quote(str(self.hidden))}",
                f"exec {shlex.join(command)}",
            ])  # fmt: skip
            command = ["unshare", "--net", "--mount", "sh", "-c", script]
        self.workers[name] = self._start(name, command, env)

    def await_workers(self, *names):
        wait_for(lambda: all("Registered to" in self.log(name) for name in names))


@contextlib.contextmanager
def hosts(folder, hidden):
    with contextlib.ExitStack() as stack:
        yield Hosts(stack, folder, hidden)
