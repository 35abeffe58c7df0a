"""Entries arrive whole, in parcels of any size."""

import tempfile
from pathlib import Path
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from opdiff.store import parcels
from opdiff.store.store import Store


@settings(max_examples=40)
@given(st.sets(st.binary(max_size=40), max_size=5), st.integers(1, 50))
def test_what_is_lacking_arrives_and_no_parcel_is_too_large(contents, limit):
    with tempfile.TemporaryDirectory() as top, mock.patch.object(parcels, "PARCEL_BYTES", limit):
        source, target = Store.open(Path(top, "a")), Store.open(Path(top, "b"))
        source.put("records", record := "a" * 40, {"redone": 2})
        target.put("records", record, {"redone": 1})
        places = [("records", record), *(("objects", source.put_object(c)) for c in contents)]
        parts = [parcels.describe(source, *place) for place in places]
        for parcel in parcels.into_parcels(parcels.lacking(target, parts)):
            read = parcels.read(source, parcel, {})
            assert sum(map(len, read)) <= limit
            parcels.write(target, parcel, read, "transfer")
        assert target.get("records", record) == {"redone": 2}
        assert {target.get_object(name) for name in target.entries("objects")} == contents
        assert parcels.lacking(target, parts) == []
