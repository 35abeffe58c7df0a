"""A remote's age: python benchmarks/remote.py [--s3] [--nights N] [--pushes N] [--records N].

One store pushes made-up results night after night, through the real code. With --s3 the remote is
a moto server on loopback, and else a folder.
"""

import argparse
import contextlib
import logging
import os
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from opdiff.store.keys import key
from opdiff.store.manifest import MANIFESTS
from opdiff.store.publisher import Work
from opdiff.store.remote import Remote
from opdiff.store.remote_settings import resolve_remote
from opdiff.store.store import Store

MODELS = 100
SHOWN_NIGHTS = (3, 30, 100)


@contextlib.contextmanager
def s3_server() -> Iterator[dict[str, str]]:
    import boto3
    from moto.server import ThreadedMotoServer

    os.environ.update(
        AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test", AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )  # fmt: skip
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    boto3.client("s3", endpoint_url=url).create_bucket(Bucket="zoo")
    yield {"endpointurl": url}
    server.stop()


def milliseconds(action: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    action(*arguments, **options)
    return 1000 * (time.perf_counter() - start)


def compute(store: Store, records: int) -> list[str]:
    """New records, one with an export, and what the run of ten models saw."""
    keys = [key(random.random()) for _ in range(records)]
    for name in keys[1:]:
        store.put("records", name, {"error": random.random()})
    store.put("records", keys[0], {"objects": [store.put_object(random.randbytes(1000))]})
    for _ in range(10):
        store.put("latest", key(random.randrange(MODELS)), {"time": time.time()})
    return keys


def simulate(scratch: Path, url: str, options: dict[str, str], given: argparse.Namespace) -> None:
    def remote_of(name: str) -> Remote:
        store = Store.open(scratch / name)
        settings = resolve_remote(url, options, scratch, store.root)
        return Remote(store, settings, weights=True, values=False)

    def new_store() -> Remote:
        shutil.rmtree(scratch / "new", ignore_errors=True)
        return remote_of("new")

    print(
        "| Nights | Records | Manifests | Connect, same store | Connect, new store | Then a fetch "
        "| Push | Slowest push |\n" + "|---" * 8 + "|"
    )
    for model in range(MODELS):
        remote_of("own").store.put("latest", key(model), {"time": time.time()})
    latest = set(map(key, range(MODELS)))
    everything: list[str] = []
    pushes: list[float] = []
    for night in range(1, given.nights + 1):
        remote, recomputed = remote_of("own"), []
        remote.connect()
        for _ in range(given.pushes):
            recomputed += compute(remote.store, given.records)
            pushes.append(milliseconds(remote.publish, Work(latest, recomputed=set(recomputed))))
        assert (remote.transfer.warnings, remote.transfer.pushed) == ([], len(recomputed))
        everything += recomputed
        if night in (*SHOWN_NIGHTS, given.nights):
            same = min(milliseconds(remote_of("own").connect) for _ in range(9))
            new = min(milliseconds(new_store().connect) for _ in range(9))
            (reader := new_store()).connect()
            fetch = milliseconds(reader.fetch, "records", everything[0])
            assert all(reader.fetch("records", name) for name in random.sample(everything, 20))
            times = (same, new, fetch, statistics.median(pushes), max(pushes))
            counts = (night, len(everything), len(remote.repo.list_files(MANIFESTS)))
            cells = [*(f"{n:,}" for n in counts), *(f"{t:,.0f} ms" for t in times)]
            print(f"| {' | '.join(cells)} |", flush=True)
            pushes.clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--s3", action="store_true")
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--pushes", type=int, default=4, help="for each night")
    parser.add_argument("--records", type=int, default=20, help="for each push")
    given = parser.parse_args()
    random.seed(0)
    server = s3_server() if given.s3 else contextlib.nullcontext({})
    with tempfile.TemporaryDirectory() as scratch, server as options:
        simulate(Path(scratch), "s3://zoo/opdiff" if given.s3 else "remote", options, given)


if __name__ == "__main__":
    main()
