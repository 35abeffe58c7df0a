"""Each rule on scripted outcomes, which outlive the converter's faults that prompted it."""

import pytest
from helpers import chain
from scripted import ids, script

from opdiff.diagnose.rules import context, control, declarations, outputs, regions
from opdiff.diagnose.strategies import computations
from opdiff.errors import OpdiffError

SIN, TANH, COS = 1, 2, 3


@pytest.fixture
def line(tmp_path):
    return chain(tmp_path, ["sin", "tanh", "cos"])


def judged(folder, *arguments, **options):
    prober, findings = script(folder, *arguments, **options)
    declarations.probe_ops(prober, findings, computations(prober.graph))
    control.settle_blocks(prober, findings)
    return prober, findings


def culprits(findings):
    return {op: (findings[op].kind, findings[op].rule) for op in findings.having("culprit")}


def account(prober, findings):
    ends = outputs.run_ends(prober, prober.whole, (), "")
    return outputs.account_for_outputs(prober, findings, prober.whole, ends, may_search=True)


def test_passing_probes_accuse_nothing(line):
    prober, findings = judged(line)
    assert (findings.having("passed"), account(prober, findings)) == ([SIN, TANH, COS], None)


@pytest.mark.parametrize("word", ["mismatch", "unsupported", "export_error", "refused", "timeout"])
def test_a_failing_probe_makes_a_culprit_of_its_kind(line, word):
    _, findings = judged(line, lambda probe: probe.op == TANH and word)
    assert culprits(findings) == {TANH: (word, "judge_probes")}


def test_a_failure_of_the_machine_blames_nothing(line):
    _, findings = judged(line, lambda probe: probe.op == TANH and "killed")
    assert (culprits(findings), findings.having("unchecked")) == ({}, [TANH])


def test_an_op_that_needs_its_weights_as_constants_is_healthy(tmp_path):
    folder = chain(tmp_path, ["dense"])
    _, findings = judged(folder, lambda probe: probe.bake != "weights" and "export_error")
    (finding,) = findings.all().values()
    assert (finding.status, finding.baked, finding.rule) == ("passed", True, "bake_constants")


def test_a_refusal_must_survive_the_company_of_the_producers(line):
    _, findings = judged(line, lambda probe: probe.ops == (TANH,) and "export_error")
    assert (findings[TANH].status, findings[TANH].rule) == ("passed", "add_producers")


def test_a_wrong_constant_is_blamed_in_place_of_its_reader(models):
    roll, shifts = ids(models / "two_faults", "roll", "full_int_array")

    def on_probe(probe):
        return probe.op in (roll, shifts) and probe.bake != "nothing" and "mismatch"

    assert culprits(judged(models / "two_faults", on_probe)[1]) == {
        shifts: ("mismatch", "check_literals")
    }


@pytest.mark.parametrize("harm", [True, False])
def test_a_false_declaration_is_a_culprit_only_where_it_does_harm(line, harm):
    def on_probe(probe):
        return harm and probe.declared == "everything" and "refused"

    _, findings = judged(line, on_probe, shapes={SIN: (1, 9)})
    assert culprits(findings) == ({SIN: ("shape", "weigh_declarations")} if harm else {})
    assert findings.warned("shape") == (set() if harm else {SIN})


def test_a_loop_is_blamed_only_when_nothing_inside_is(models):
    folder = models / "healthy_loop"
    loop, inner = ids(folder, "while", "tanh")
    _, findings = judged(folder, lambda probe: probe.op in (loop, inner) and "mismatch")
    assert (list(culprits(findings)), findings.having("holds_culprit")) == ([inner], [loop])
    _, findings = judged(folder, lambda probe: probe.op == loop and "mismatch")
    assert list(culprits(findings)) == [loop]


def test_a_sampled_loop_is_not_blamed_before_every_iteration_is_seen(models):
    (loop,) = ids(models / "healthy_loop", "while")
    with pytest.raises(control.UndersampledError):
        judged(models / "healthy_loop", lambda probe: probe.op == loop and "mismatch", runs=500)


def test_an_op_that_exports_within_its_loop_is_not_unexportable(models):
    (inner,) = ids(models / "healthy_loop", "tanh")
    _, findings = judged(models / "healthy_loop", lambda probe: probe.op == inner and "crash")
    assert (culprits(findings), findings[inner].rule) == ({}, "drop_artefacts")


def test_a_wrong_rank_that_breaks_its_loop_is_the_culprit(models):
    loop, inner = ids(models / "healthy_loop", "while", "tanh")

    def on_probe(probe):
        return {inner: "cosmetic", loop: not probe.reshaped and "refused"}.get(probe.op)

    assert list(culprits(judged(models / "healthy_loop", on_probe)[1])) == [inner]


@pytest.mark.parametrize("in_whole", ["passed", "mismatch"])
def test_the_ops_own_nodes_in_the_whole_export_have_the_last_word(line, in_whole):
    prober, findings = judged(line, lambda p: p.op == TANH and "mismatch", lambda _: in_whole)
    context.confirm_in_whole(prober, findings, prober.whole)
    assert list(culprits(findings)) == [TANH] * (in_whole == "mismatch")


def test_bisecting_finds_an_op_that_is_wrong_only_in_the_whole_export(line):
    prober, findings = judged(line, on_trial=lambda trial: TANH in trial.ops and "mismatch")
    assert account(prober, findings).outputs_agree
    assert culprits(findings) == {TANH: ("context", "examine_tap")}


def test_an_op_that_is_right_on_paddles_operands_only_amplifies(line):
    prober, findings = judged(line, on_trial=lambda t: {SIN, TANH} <= set(t.ops) and "mismatch")
    account(prober, findings)
    assert (culprits(findings), findings.warned("amplified")) == ({}, {TANH})


@pytest.mark.parametrize("reaches", [True, False])
def test_a_cosmetic_difference_is_excused_unless_it_changes_the_outputs(line, reaches):
    prober, findings = judged(
        line,
        lambda probe: probe.op == TANH and "cosmetic",
        lambda trial: reaches and TANH in trial.ops and "mismatch",
    )
    account(prober, findings)
    assert culprits(findings) == ({TANH: ("mismatch", "weigh_warnings")} if reaches else {})


def test_a_file_in_which_most_regions_are_wrong_is_another_models(line):
    prober, findings = script(line, lambda _: "mismatch")
    regions.judge_regions(prober, findings, prober.whole, prober.try_ops([SIN, TANH, COS]))
    with pytest.raises(OpdiffError, match="different model"):
        regions.refuse_another_models_file(findings, line)
