"""Only what changed is redone. Each rule is proved by counting the work."""

import pytest
from helpers import chain, findings

from opdiff.jobs import builds
from opdiff.store.store import Store

STEPS = ["dense", "sin", "dense", ("elu", 1.0), "dense", "cos"]


def work(report):
    """Exports of probes and of the model, runs of probes and of the model, and Paddle's ops."""
    c = report.counts
    probes = c.probes_run - c.model_probes_run
    return (
        c.exports_run - c.model_exports_run,
        c.model_exports_run,
        probes,
        c.model_probes_run,
        c.paddle_ops_run,
    )


def reasons(report):
    return {rerun.reason for rerun in report.reruns}


@pytest.fixture
def again(check, tmp_path):
    """Check a chain in a store that has already seen STEPS."""

    def run(steps=STEPS, seeds=None, **options):
        return check(
            chain(tmp_path / "model", steps, seeds=seeds), store=tmp_path / "store", **options
        )

    assert work(run()) == (4, 1, 6, 2, 6)
    return run


@pytest.fixture
def install(monkeypatch):
    """Have a library be another build, and give the version that it had."""

    def run(library, version=None):
        identify, before = builds._identify, builds.build(library).version
        other = builds.Build(version or before, "other files")
        monkeypatch.setattr(builds, "_identify", lambda n: other if n == library else identify(n))
        return before

    return run


def test_an_unchanged_model_exports_and_infers_nothing(again):
    report = again()
    assert (work(report), report.counts.probes_cached, report.reruns) == ((0, 0, 0, 0, 0), 8, [])


def test_a_cached_run_gives_the_report_of_a_clean_one(check, models, tmp_path):
    first, second = (check(models / "two_faults", store=tmp_path, remedies=True) for _ in range(2))
    assert (
        findings(first) == findings(second) == findings(check(models / "two_faults", remedies=True))
    )
    assert work(second) == (0, 0, 0, 0, 0)


def test_one_edited_op_reruns_itself_and_what_follows(again):
    report = again([*STEPS[:3], ("elu", 0.5), *STEPS[4:]])
    assert work(report) == (1, 1, 3, 2, 3)
    assert reasons(report) == {"op 6 (pd_op.elu) is new or edited"}


def test_new_weights_export_no_probe(again):
    report = again(seeds={2: 77})
    assert work(report) == (0, 1, 2, 2, 2)
    assert reasons(report) == {"weights of dense_2"}


def test_a_new_runtime_exports_nothing(again, install):
    before = install("onnxruntime", "9.9")
    report = again()
    assert work(report) == (0, 0, 6, 2, 0)
    assert reasons(report) == {f"onnxruntime {before} to 9.9"}


def test_a_new_converter_infers_only_where_the_bytes_changed(again, install):
    version = install("paddle2onnx")
    report = again()
    assert work(report) == (4, 1, 0, 0, 0)
    assert reasons(report) == {f"paddle2onnx {version} rebuilt"}


def test_equal_ops_share_exports_across_models(again):
    assert work(again(["cos", "dense", "sin", "abs"]))[:2] == (1, 1)


def test_a_new_tolerance_only_judges_again(again):
    assert work(again(tolerance=1e-3)) == (0, 0, 0, 0, 0)
    strict = again(tolerance=1e-12)
    assert (strict.verdict, strict.counts.exports_run, strict.counts.paddle_ops_run) == (
        "match",
        0,
        0,
    )
    assert strict.counts.probes_run > 0
    assert reasons(strict) == {"newly needed: tolerance 0.001 to 1e-12"}


def test_all_strategies_share_the_cache(check, models, tmp_path):
    check(models / "two_faults", store=tmp_path)
    assert work(check(models / "two_faults", store=tmp_path, strategy="bisect"))[:3] == (0, 0, 0)


@pytest.mark.parametrize(
    "areas", [["records"], ["private"], ["objects"], ["values"], ["objects", "values", "latest"]]
)
@pytest.mark.parametrize("damage", ["flip", "delete"])
def test_damage_is_recomputed_and_never_changes_the_verdict(check, models, tmp_path, areas, damage):
    check(models / "two_faults", store=tmp_path, tolerance=1.0)
    store = Store(tmp_path)
    for path in (store.path(area, key) for area in areas for key in store.entries(area)):
        content = bytearray(path.read_bytes())
        content[-2] ^= 1
        path.write_bytes(content) if damage == "flip" else path.unlink()
    assert findings(check(models / "two_faults", store=tmp_path)) == findings(
        check(models / "two_faults")
    )
