"""Grading, choosing and searching, on scripted outcomes."""

import itertools
from dataclasses import replace

import pytest
from helpers import chain
from msgspec import structs
from scripted import ids, script

from opdiff.jobs.synthetic import CasesTried, Miss
from opdiff.program.inputs import Sample
from opdiff.repair import search
from opdiff.repair.attempts import Attempt, Grade, choose, grade
from opdiff.repair.candidates import PLAIN, Candidate, plain
from opdiff.repair.dropping import invalid_samples
from opdiff.targets import CPU

LACKING = replace(CPU, lacks=frozenset({"Erf"}))


@pytest.fixture
def folder(tmp_path):
    return chain(tmp_path, ["tanh"])


def outcomes(folder, word, **export):
    prober, _ = script(folder, on_probe=lambda probe: word)
    ((found,),) = prober.try_probes([plain(prober, *ids(folder, "tanh"))])
    changed = found.trial and replace(found.trial, export=structs.replace(prober.export, **export))
    return [replace(found, trial=changed)]


def attempt(folder, earned, **export):
    return Attempt(1, PLAIN, outcomes(folder, "passed", **export), earned, "")


@pytest.mark.parametrize(
    ("word", "export", "earned"),
    [
        ("passed", {}, Grade.RIGHT),
        ("approximation", {}, Grade.APPROXIMATE),
        ("passed", {"warnings": [("pd_op.tanh", "Take care.")]}, Grade.WARNED),
        ("passed", {"opset": 18}, Grade.LATER_OPSET),
        ("killed", {}, Grade.UNKNOWN),
        ("cosmetic", {}, Grade.WRONG),
        ("mismatch", {}, Grade.WRONG),
        ("unsupported", {}, Grade.WRONG),
    ],
)
def test_the_worst_outcome_decides_the_grade(folder, word, export, earned):
    found = [*outcomes(folder, "passed", **export), *outcomes(folder, word, **export)]
    assert grade(script(folder)[0], *ids(folder, "tanh"), found)[0] == earned


def test_the_choice_is_right_then_accepted_then_cheap_in_any_order(folder):
    best_first = [
        attempt(folder, Grade.RIGHT, nodes=5),
        attempt(folder, Grade.RIGHT, nodes=9),
        attempt(folder, Grade.RIGHT, nodes=1, uses=("Erf",)),
        attempt(folder, Grade.APPROXIMATE, nodes=1),
        attempt(folder, Grade.LATER_OPSET, nodes=9, opset=18),
        attempt(folder, Grade.LATER_OPSET, nodes=1, opset=21),
    ]
    for better, worse in itertools.combinations(best_first, 2):
        assert choose([better, worse], [LACKING], exact=True) is better
        assert choose([worse, better], [LACKING], exact=True) is better
    assert choose(best_first, [CPU]) is best_first[2]


def test_synthetic_cases_count_before_cost_and_exactness(folder):
    wrong, ties = Miss("zeros", "It differs."), Miss("equal values", "", "ties")
    cheap, costly = (
        attempt(folder, Grade.RIGHT, nodes=1),
        replace(attempt(folder, Grade.APPROXIMATE, nodes=9), cases=CasesTried(6)),
    )
    missing = replace(cheap, cases=CasesTried(5, (wrong,)))
    assert choose([missing, costly], [CPU]) is costly
    assert choose([missing, costly], [CPU], exact=True) is missing
    assert choose([replace(cheap, cases=CasesTried(5, (ties,))), costly], [CPU]).cost == 1


@pytest.mark.parametrize("word", ["rounding", "mismatch"])
@pytest.mark.parametrize(("after", "repaired"), [(1.9e-5, False), (1e-7, True)])
def test_a_repair_that_hardly_lowers_the_error_is_not_made(folder, word, after, repaired):
    def tried(candidate, status, error):
        (found,) = outcomes(folder, "passed" if status == "passed" else "mismatch")
        errors = {name: replace(d, error=error) for name, d in found.differences.items()}
        own = [replace(found, status=status, differences=errors)]
        return Attempt(1, candidate, own, *grade(script(folder)[0], 1, own))

    both = [tried(PLAIN, word, 2.04e-5), tried(Candidate("other", plain), "passed", after)]
    assert choose(both, [CPU], exact=word == "rounding") is both[repaired]


def test_an_attempt_without_cases_does_not_beat_one_that_misses_a_few(folder):
    untried = attempt(folder, Grade.RIGHT, nodes=1)
    tried = replace(untried, cases=CasesTried(30, (Miss("zeros", "It differs."),)))
    assert choose([untried, tried], [CPU]) is tried


def test_a_mild_miss_hides_no_other_kind():
    empty, ties = Miss("no rows", "", "stops", empty=True), Miss("equal values", "", "ties")
    large, larger = Miss("large ids", ""), Miss("larger ids", "")
    assert CasesTried(9, (ties, empty, large, larger)).distinct == [large, empty, ties]


@pytest.mark.parametrize(("droppable", "dropped"), [(False, {"b"}), (True, set())])
def test_only_the_samples_that_the_best_candidate_refuses_are_invalid(folder, droppable, dropped):
    prober, (refusal,) = script(folder)[0], outcomes(folder, "refused")
    samples = (
        Sample("given", {}),
        Sample("a", {}, doubtful=True, variant="a"),
        Sample("b", {}, doubtful=True, droppable=droppable, variant="b"),
    )
    prober = replace(prober, recording=replace(prober.recording, samples=samples))
    a, b = (replace(refusal, trial=replace(refusal.trial, sample=k)) for k in (1, 2))
    attempts = [Attempt(1, PLAIN, own, Grade.WRONG, "") for own in ([a, b], [b])]
    assert {
        f.sample.variant for f in invalid_samples(prober, {1: search.Choice(attempts)})
    } == dropped


def test_what_is_wrong_or_unknown_is_never_chosen(folder):
    assert choose([attempt(folder, Grade.WRONG), attempt(folder, Grade.UNKNOWN)], [CPU]) is None


@pytest.mark.parametrize(
    ("words", "exact", "barred", "tried", "chosen"),
    [
        (["passed", "passed", "passed"], False, None, 1, 0),
        (["approximation", "passed", "passed"], False, None, 1, 0),
        (["approximation", "mismatch", "passed"], True, None, 3, 2),
        (["approximation", "mismatch", "mismatch"], True, None, 3, 0),
        (["passed", "mismatch", "passed"], False, 0, 3, 2),
        (["mismatch", "passed", "passed"], False, None, 3, 2),
        (["mismatch", "refused", "mismatch"], False, None, 3, None),
    ],
)
def test_the_search_stops_at_what_is_good_enough(
    folder, monkeypatch, words, exact, barred, tried, chosen
):
    """The last candidate is the cheapest, but only a repair is given up for it."""
    (op,) = ids(folder, "tanh")
    cheap = Candidate("cheap", plain, often_cheaper=True)
    candidates = [PLAIN, Candidate("second", plain), cheap]
    answers = (outcomes(folder, word, nodes=3 - k) for k, word in enumerate(words))
    monkeypatch.setattr(search, "CANDIDATES", candidates)
    monkeypatch.setattr(
        search, "try_with_flaws", lambda _, some, **how: [next(answers) for _ in some]
    )
    banned = [] if barred is None else [(op, candidates[barred])]
    choice = search.search(script(folder)[0], [op], banned, [op] * exact)[op]
    assert len(choice.attempts) == tried
    assert choice.chosen is (None if chosen is None else choice.attempts[chosen])


def test_a_target_may_lack_an_op_for_one_dtype_only():
    assert not CPU.accepts(17, ["Cos", "float64"])
    assert CPU.accepts(17, ["Cos", "float32"])
    assert CPU.accepts(17, ["Sin", "float64"])
