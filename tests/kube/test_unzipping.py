"""A reply is unzipped whole, or is an error."""

import gzip
import io

import pytest
import urllib3

from joiner.kube.connection import body_of

TEXT = b'{"items": []}' * 5000
ZIPPED = gzip.compress(TEXT)


def reply(data, encoding="gzip"):
    return urllib3.HTTPResponse(io.BytesIO(data), {"Content-Encoding": encoding}, 200, preload_content=False)


def test_it_is_what_was_sent():
    assert body_of(reply(ZIPPED)) == body_of(reply(TEXT, "identity")) == TEXT


@pytest.mark.parametrize("damaged", [ZIPPED[:-9], ZIPPED[:-4] + b"\xff" * 4, TEXT, b""], ids=range(4))
def test_one_that_is_damaged_fails_as_a_broken_connection_does(damaged):
    with pytest.raises(urllib3.exceptions.HTTPError):
        body_of(reply(damaged))
