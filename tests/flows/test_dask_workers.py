"""Which model a free worker takes."""

from types import SimpleNamespace

from opdiff.flows.zoo.dask_workers import choose


def take(stores, free, gpus=(), has_gpu=False):
    waiting = [
        SimpleNamespace(k=k, last_store=store, gpu=k in gpus) for k, store in enumerate(stores)
    ]
    chosen = choose(waiting, "me", has_gpu, {"me", "other"}, {"me", *free})
    return chosen and chosen.k


def test_a_worker_takes_its_own_then_nobodys_then_the_last_of_a_busy_one():
    assert take(["other", None, "me"], []) == 2
    assert take(["other", "gone", None], []) == 1
    assert take(["other", "other"], []) == 1
    assert take(["other", "other"], ["other"]) is None


def test_only_a_worker_with_a_gpu_takes_a_model_that_needs_one():
    assert (take(["me"], [], gpus=[0]), take(["me"], [], gpus=[0], has_gpu=True)) == (None, 0)
