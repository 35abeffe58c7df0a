"""What every provider's runner must do."""

import typing

import pytest
from helpers import chain

from opdiff.diagnose import stages
from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError
from opdiff.jobs.target import LIBRARIES, REFERENCE
from opdiff.options import Options, Provider
from opdiff.probe.probes import Probe
from opdiff.store.store import Store


def test_users_can_choose_every_provider_but_the_referee():
    assert {*typing.get_args(typing.get_args(Provider)[0]), REFERENCE.provider} == set(LIBRARIES)


@pytest.mark.parametrize("provider", LIBRARIES)
def test_a_right_export_passes_and_a_wrong_one_does_not(provider, host, tmp_path):
    folder = chain(tmp_path / "model", ["gelu", "gelu~"])
    request = Request(folder, Options(opset=17, remedies=False), folder / "inputs.npz")
    with Engine(Store.open(tmp_path / "store"), host) as engine:
        target = REFERENCE
        try:
            if provider != REFERENCE.provider:
                target = stages.find_target(engine, Options(provider=provider))
        except OpdiffError as error:
            if "No usable GPU was found" not in str(error):
                raise
            pytest.skip("there is no GPU")
        prober = stages.diagnose(engine, request).first.prober
        (right,), (wrong,) = prober.try_probes([Probe(k, target=target) for k in (1, 2)])
    assert (right.status, wrong.status) == ("passed", "mismatch")
