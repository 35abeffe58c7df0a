"""An account of the work that a check did, and of the work that it found done."""

from collections import Counter

from opdiff.diagnose.assemble import build_report
from opdiff.diagnose.diagnosis import Diagnosis
from opdiff.diagnose.reruns import explain_reruns
from opdiff.jobs.infer_onnx import Measure, Measured
from opdiff.report.schema import Counts, Report


def report_of(diagnosis: Diagnosis) -> Report:
    """Also notes in the store, under the model's name, what the next run is compared with."""
    name = diagnosis.request.name or str(diagnosis.recording.model.files.program.resolve())
    prober, engine = diagnosis.first.prober, diagnosis.first.prober.engine
    ran = Counter(job.COUNTED_AS for job in engine.ran.values())
    whole = Counter(job.COUNTED_AS for job in engine.ran.values() if job.whole)
    cached = Counter(job.COUNTED_AS for job in engine.cached.values())
    counts = Counts(
        exports_run=ran["export"], exports_cached=cached["export"], probes_run=ran["probe"],
        probes_cached=cached["probe"], model_exports_run=whole["export"],
        model_probes_run=whole["probe"], paddle_ops_run=engine.paddle_ops_run,
    )  # fmt: skip
    providers = {
        provider
        for job in (*engine.ran.values(), *engine.cached.values())
        if isinstance(job, Measure) and job.onnx.target.provider == prober.target.provider
        if isinstance(result := engine.result_of(job), Measured)
        for provider in result.providers
    }
    return build_report(diagnosis, counts, explain_reruns(prober, name), sorted(providers))
