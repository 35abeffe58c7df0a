"""The sweep: a Prefect flow with a subflow for each model."""

import contextlib
import sys
import time
import traceback
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger, runtime
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.states import Completed, Failed

from opdiff import defaults
from opdiff.errors import OpdiffError, StoreError
from opdiff.flows.check import Request
from opdiff.flows.orchestrated import (
    PrefectEngine,
    Session,
    artifact_key,
    await_history,
    open_session,
    publish_culprits,
)  # fmt: skip
from opdiff.flows.zoo.members import Member
from opdiff.flows.zoo.plan import Plan, make_plan
from opdiff.report import changes, text
from opdiff.report.files import REPORT, writing_to
from opdiff.report.schema import Report
from opdiff.report.sweep import Fault, ModelResult, RemoteInfo, Sweep, summarise, total
from opdiff.report.zoo_files import summary_markdown, write_sweep
from opdiff.runtimes.failure import Failure
from opdiff.runtimes.host import Host
from opdiff.store import fetch
from opdiff.store.keys import key
from opdiff.store.remote import Remote
from opdiff.store.store import Store
from opdiff.tasks import infer_onnx

NEW_FAULT_EVENT = "opdiff.fault.new"


@dataclass
class _Night:
    """What the subflows of one sweep share."""

    session: Session
    out: Path
    members: dict[str, Member]
    known: list[Fault]
    results: dict[str, ModelResult] = field(default_factory=dict)


_NIGHT: ContextVar[_Night] = ContextVar("night")


def _check(night: _Night, member: Member) -> Report:
    if member.problem:
        raise OpdiffError(member.problem)
    store = night.session.store
    request = Request(
        fetch.localise(store, member.path),
        member.options,
        [fetch.localise(store, source) for source in member.inputs],
        fetch.localise(store, member.onnx) if member.onnx else None,
        night.out / member.name,
        member.name,
    )
    return PrefectEngine(night.session, member.name).check(request)


@flow(name="opdiff-model", persist_result=False)
def model_flow(name: str, path: str, opset: int, provider: str) -> State[Any]:
    """Check one model of a zoo."""
    # A flow is pickled for Dask along with the globals that it names, so it names no ContextVar.
    return _check_member(name)


def _check_member(name: str) -> State[Any]:
    night = _NIGHT.get()
    member = night.members[name]
    try:
        report = _check(night, member)
    except StoreError:
        raise
    except Exception as error:
        # One broken model never stops the others, even where the cause is a bug of opdiff's.
        message = str(error) if isinstance(error, OpdiffError) else f"opdiff failed: {error!r}"
        get_run_logger().error(
            "%s", message if isinstance(error, OpdiffError) else traceback.format_exc()
        )
        for stale in (REPORT, "report.html"):
            with contextlib.suppress(OSError):
                (night.out / name / stale).unlink()
        night.results[name] = ModelResult(name=name, verdict="error", summary=message)
        return Failed(name="Error", message=message)
    result = night.results[name] = summarise(name, report)
    for fault in result.faults:
        fault.accepted = member.excuse(fault)
    publish_culprits(name, report)
    if new := [f for f in changes.compare(night.known, [result]).new if f.accepted is None]:
        resource = {"prefect.resource.id": f"opdiff.model.{name}", "prefect.resource.name": name}
        faults = [fault.model_dump(include={"op", "kind", "layer", "id"}) for fault in new[:100]]
        emit_event(NEW_FAULT_EVENT, resource, payload={"verdict": result.verdict, "faults": faults})
        return Failed(name="New fault", message=result.summary)
    if result.failing or not result.conclusive:
        return Failed(
            name="Known fault" if result.failing else "Inconclusive", message=result.summary
        )
    return Completed(name="Accepted" if result.faults else "Completed", message=result.summary)


def _run_name() -> str:
    name = f"{Path(runtime.flow_run.parameters['config']).stem} {time.strftime('%Y-%m-%d %H:%M')}"
    return name.replace("{", "(").replace("}", ")")


@flow(name="opdiff-sweep", flow_run_name=_run_name, persist_result=False)
def sweep_flow(
    config: str,
    store: str | None = None,
    out: str = str(defaults.OUT),
    provider: str | None = None,
    workers: int | None = None,
    dask: str | None = None,
    quiet: bool = True,
) -> State[Any]:
    """Check every model of a zoo, redoing only what changed."""
    plan = make_plan(Path(config), Path(store) if store else None, provider)
    with writing_to(Path(out)):
        opened = Store.open(plan.store)
    budgets = [m.options.memory_budget for m in plan.members if m.options.memory_budget]
    gpu = any(member.options.provider == "cuda" for member in plan.members)
    with (
        Host(workers or plan.config.workers, min(budgets, default=None)) as host,
        open_session(opened, host, dask or plan.config.dask, gpu) as session,
    ):
        if gpu:
            _require_gpu(session)
        sweep = _sweep(plan, session, Path(out), quiet)
    message = f"Faults: {sweep.changes.tally}."
    return (
        Failed(name="Faults" if sweep.exit_code == 1 else "Incomplete", message=message)
        if sweep.exit_code
        else Completed(message=message)
    )


def _require_gpu(session: Session) -> None:
    with contextlib.closing(PrefectEngine(session, "sweep")) as engine:
        if failure := Failure.of(engine.run([infer_onnx.gpu()], "looking for a GPU")[0]):
            raise OpdiffError(f"The GPU is not usable: {failure.message} Use --provider cpu.")


def _sweep(plan: Plan, session: Session, out: Path, quiet: bool) -> Sweep:
    store, share = session.store, plan.config.share
    remote = plan.remote and Remote(store, plan.remote, weights=share.weights, values=share.values)
    if remote:
        remote.connect()
        session.fetch = remote.fetch
    slot = key("sweep", plan.name)
    last = store.get("latest", slot)
    known = [Fault(**fault) for fault in last["faults"]] if last else []
    night = _Night(session, out, {member.name: member for member in plan.members}, known)
    _check_all(night, plan.name, quiet)
    models = list(night.results.values())
    sweep = Sweep(
        name=plan.name, models=models, counts=total(models),
        changes=changes.compare(known, models, first=last is None),
    )  # fmt: skip
    # The report is on disk before the faults count as known, so that a kill loses no news.
    write_sweep(sweep, out)
    checked = {model.name for model in models if model.conclusive}
    faults = [f for f in known if f.model not in checked] + [f for m in models for f in m.faults]
    dumped = [fault.model_dump() for fault in faults]
    if last is None or last["faults"] != dumped:
        store.put("latest", slot, {"time": time.time(), "faults": dumped})
    if remote:
        remote.publish(session.recomputed)
        moved = remote.transfer
        sweep.remote = RemoteInfo(url=remote.url, fetched=moved.fetched, pushed=moved.pushed)
        sweep.warnings += moved.warnings
    create_markdown_artifact(summary_markdown(sweep), key=artifact_key("sweep", plan.name))
    if not await_history(session):
        sweep.warnings.append("The Prefect server has not recorded every task run.")
    for warning in sweep.warnings:
        get_run_logger().warning("%s", warning)
    write_sweep(sweep, out)
    return sweep


def _check_all(night: _Night, name: str, quiet: bool) -> None:
    """Models take turns, and each spreads its probes over all workers."""
    progress: Any = create_progress_artifact(0.0, artifact_key("progress", name), "Models checked")
    token = _NIGHT.set(night)
    try:
        for number, member in enumerate(night.members.values(), 1):
            if not quiet:
                line = f"[{number}/{len(night.members)}] {text.printable(member.name)} ..."
                print(line, file=sys.stderr)
            options, run_name = member.options, member.name.replace("{", "{{").replace("}", "}}")
            state = model_flow.with_options(flow_run_name=run_name)(
                member.name, fetch.public(member.path), options.opset, options.provider,
                return_state=True,
            )  # fmt: skip
            if member.name not in night.results:
                state.result()
            update_progress_artifact(progress, 100 * number / len(night.members))
    finally:
        _NIGHT.reset(token)
