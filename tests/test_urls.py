import random
import string
from urllib.parse import unquote, urlsplit

import pytest

from opdiff.errors import OpdiffError
from opdiff.urls import split_query, without_credentials


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:pw@host:8/a.tar?sig=1#part", "https://host:8/a.tar"),
        ("HTTP://token@[::1]:8/a?token", "HTTP://[::1]:8/a"),
        ("ftp://me@corp.com:p@ss@host/a@2x.png", "ftp://host/a@2x.png"),
        ("s3://KEY:se/cr+et@zoo/a?versionId=1", "s3://zoo/a"),
        ("sftp://me:two words@host/a", "sftp://host/a"),
        ("postgresql+asyncpg://me:1#2?@host/db", "postgresql+asyncpg://host/db"),
        ("https://host?mail=a@b&sig=1", "https://host"),
        ("https://host/my model.tar?name=UTF-8''a b c&sig=1", "https://host/my model.tar"),
        ("https://host/a?next=https://b/c&sig=1", "https://host/a"),
        ("zip://m.json::https://me:pw@host/a.zip?sig=1", "zip://m.json::https://host/a.zip"),
        (
            "At 'http://a:b@c/d?e=1&f=2', and at ftp://g:h@i/j?k=l&m=n: no.",
            "At 'http://c/d', and at ftp://i/j: no.",
        ),
    ],
)
def test_credentials_are_left_out(text, shown):
    assert without_credentials(text) == str(OpdiffError(text)) == shown


@pytest.mark.parametrize(
    "text",
    [
        "/data/me:1@x/m.tar?download=true",
        "hf://org/model@v2/inference.json",
        "s3://zoo/v?/a#1/date=2",
        "http://host:4200/a@b",
        "http://host:4200 is down. Did you ask me@corp.com?",
    ],
)
def test_all_else_stays(text):
    assert without_credentials(text) == text


def test_any_password_is_left_out_and_still_reaches_the_server():
    rng = random.Random(0)
    for _ in range(2000):
        # With both of these, nothing tells where the password ends.
        marks = string.punctuation.replace(rng.choice("/@"), "").replace("%", "")
        password = "p" + "".join(rng.choices(marks + "aZ09é", k=8))
        url = f"{(scheme := rng.choice(['https', 'ftp', 's3']))}://me:{password}@host/m.tar"
        assert without_credentials(f"{url}?sig={password}1") == f"{scheme}://host/m.tar"
        assert unquote(urlsplit(split_query(url)[0]).password) == password
