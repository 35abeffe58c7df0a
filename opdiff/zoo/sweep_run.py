"""One sweep from start to finish. Its reports are true at every moment, however it ends."""

import contextlib
import math
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from opdiff.errors import OpdiffError, StoreError
from opdiff.report import changes
from opdiff.report.record import Run
from opdiff.report.sweep import RUNNING, Fault, ModelResult, RemoteInfo, Sweep, total
from opdiff.report.text import count, some
from opdiff.report.zoo_files import write_sweep
from opdiff.store.cap import capped
from opdiff.store.keys import key
from opdiff.store.publisher import Work
from opdiff.store.remote import Remote
from opdiff.store.store import Store
from opdiff.zoo.members import Member
from opdiff.zoo.plan import Plan

_REPORT_EVERY_S = 10
_PUSH_EVERY_S = 30
Done = Callable[[ModelResult | Exception], None]


class Checker(Protocol):
    """Checks the models of a sweep. ``warnings`` are troubles that did not stop it.

    ``work`` grows as models end, and is all that may be pushed.
    """

    work: Work

    @property
    def warnings(self) -> list[str]: ...

    def start(self, member: Member, known: list[Fault], done: Done) -> None:
        """Begin a model, whose faults in the sweep before are ``known``.

        ``done`` is called from any thread, with its result or with an error that ends the sweep.
        """

    def stop(self) -> None:
        """End the checks in progress, and begin no more."""


@contextlib.contextmanager
def _every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Repeat an action in the background. Leaving in the usual way waits for it."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            action()

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
    thread.join()


class SweepRun:
    def __init__(
        self, plan: Plan, store: Store, remote: Remote | None, checker: Checker, out: Path, run: Run
    ) -> None:
        self.plan, self.store, self.remote, self.checker = plan, store, remote, checker
        self.out, self.run = out, run
        self._results: dict[str, ModelResult] = {}
        self.warnings: list[str] = []
        self._slot, self._overdue = key("sweep", plan.name), False
        self._last = store.get("latest", self._slot)
        self._known = [Fault(**fault) for fault in self._last["faults"]] if self._last else []
        # Two zoos may have one name. The faults of one must not reach the other's remote.
        self._unshared_slot = key("faults that are not shared", plan.name)
        self._shared_models = {fault.model for fault in self._known}
        listed = {*self._shared_models, *(self._last or {}).get("models", ())}
        unshared = (store.get("latest", self._unshared_slot) or {}).get("faults", ())
        self._known += [Fault(**fault) for fault in unshared if fault["model"] not in listed]

    @property
    def results(self) -> list[ModelResult]:
        """Those that have come, in the config's order."""
        return [self._results[m.name] for m in self.plan.members if m.name in self._results]

    def sweep(self, progress: Callable[[int, ModelResult], None]) -> Sweep:
        """``progress`` is told of each result, and of how many there are with it."""
        # A model's tensors may go when it ends, unless they are still to be pushed.
        with capped(self.store, tensors=self.plan.config.share.values):
            return self._sweep(progress)

    def _sweep(self, progress: Callable[[int, ModelResult], None]) -> Sweep:
        try:
            with _every(_PUSH_EVERY_S, self._push_new):
                self._check_all(progress)
        except BaseException as error:
            cause = str(error) if isinstance(error, OpdiffError) else f"It ended with {error!r}."
            with contextlib.suppress(OpdiffError):
                self.write("It was interrupted." if isinstance(error, KeyboardInterrupt) else cause)
            raise
        self.warnings += self._unused()
        # The report is on disk before the faults count as known, so that a kill loses no news.
        self.write()
        self._remember()
        if self.remote:
            self.remote.publish(self.checker.work)
        return self.write()

    def write(self, unfinished: str | None = None) -> Sweep:
        """Write the reports of the sweep as it stands."""
        pending = [member.name for member in self.plan.members if member.name not in self._results]
        if pending and self._overdue:
            unfinished = f"Its deadline passed with {count(len(pending), 'model')} unchecked."
        timeouts = [f"{r.name} had a time-out. {line}" for r in self.results for line in r.timeouts]
        sweep = Sweep(
            name=self.plan.name, models=self.results, counts=total(self.results),
            changes=changes.compare(self._known, self.results, first=self._last is None),
            run=self.run if unfinished == RUNNING else self.run.ending(), unfinished=unfinished,
            pending=pending, warnings=[*self.warnings, *self.checker.warnings, *timeouts],
        )  # fmt: skip
        if self.remote:
            moved, required = self.remote.transfer, self.plan.config.require_remote
            sweep.remote = RemoteInfo(
                url=self.remote.url, fetched=moved.fetched, pushed=moved.pushed,
                failed=bool(moved.warnings), required=required, files=moved.files,
                weights=moved.weights, values=moved.values,
            )  # fmt: skip
            sweep.warnings += moved.warnings
        write_sweep(sweep, self.out)
        return sweep

    def _check_all(self, progress: Callable[[int, ModelResult], None]) -> None:
        self.write(RUNNING)
        written, stopped = time.monotonic(), threading.Event()
        deadline = written + (self.plan.config.deadline or math.inf)
        arrived = queue.SimpleQueue[ModelResult | Exception]()
        threading.Thread(target=self._start_all, args=[arrived.put, stopped], daemon=True).start()
        try:
            while len(self._results) < len(self.plan.members):
                if (left := deadline - time.monotonic()) <= 0:
                    self._overdue = True
                    return
                with contextlib.suppress(queue.Empty):
                    if isinstance(found := arrived.get(timeout=min(left, 1)), Exception):
                        raise found
                    self._results[found.name] = found
                    progress(len(self._results), found)
                    if time.monotonic() - written > _REPORT_EVERY_S:
                        self.write(RUNNING)
                        written = time.monotonic()
        finally:
            stopped.set()
            self.checker.stop()

    def _start_all(self, done: Done, stopped: threading.Event) -> None:
        known = defaultdict(list)
        for fault in self._known:
            known[fault.model].append(fault)
        try:
            for member in self.plan.members:
                if not stopped.is_set():
                    self.checker.start(member, known[member.name], done)
        except Exception as error:
            done(error)

    def _push_new(self) -> None:
        # A store that cannot be written ends the sweep through the checks themselves.
        with contextlib.suppress(StoreError):
            if self.remote:
                self.remote.publish(self.checker.work)

    def _unused(self) -> Iterator[str]:
        """Models that have gone, and rules that accept nothing."""
        members = self.plan.members
        before = (self._last or {}).get("models") or [fault.model for fault in self._known]
        if gone := sorted(set(before) - {member.name for member in members}):
            yield f"In the last sweep, but not in this one: {some(gone, 10)}."
        results = {result.name: result for result in self.results if result.conclusive}
        used = [
            rule
            for member in members
            for rule in member.accept
            if member.is_covered_by(rule)
            if member.name not in results
            or any(member.matches(rule, fault) for fault in results[member.name].faults)
        ]
        rules = {id(rule): rule for member in members for rule in member.accept}
        for rule in (rule for rule in rules.values() if rule not in used):
            yield f"The accept rule for {rule.op} in {rule.model} matches no fault."

    def _remember(self) -> None:
        checked = {result.name for result in self.results if result.conclusive}
        kept = [fault for fault in self._known if fault.model not in checked]
        faults = [*kept, *(fault for result in self.results for fault in result.faults)]
        names = [member.name for member in self.plan.members]
        last, remote = self._last or {}, key(self.remote and self.remote.url)
        shared = {*names, *(self._shared_models if last.get("remote", remote) == remote else ())}
        unshared = [fault.model_dump() for fault in faults if fault.model not in shared]
        self.store.put("latest", self._unshared_slot, {"faults": unshared})
        now = {
            "faults": [fault.model_dump() for fault in faults if fault.model in shared],
            "models": names,
        }
        if any(last.get(part) != now[part] for part in now):
            self.store.put("latest", self._slot, {"time": time.time(), "remote": remote, **now})
        self.checker.work.latest.add(self._slot)
