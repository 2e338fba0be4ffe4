"""The HTTP client against something that is not a pqcity server."""

from contextlib import closing

import pytest

from pqcity_core.protocol.limits import MAX_FRAME_BYTES
from pqcity_core.transport.http import CONTENT_TYPE, HttpClient, Unreachable
from support.sensorthings import Service

FRAME = ("Content-Type", CONTENT_TYPE)


@pytest.mark.parametrize(
    ("faults", "answer"),
    [
        ((), (200, b"<html>", ("Content-Type", "text/html"))),
        ((), (200, bytes(MAX_FRAME_BYTES + 1), FRAME)),
        (("gzip",), (200, b"packed", FRAME)),
    ],
    ids=["a page", "too long", "compressed"],
)
def test_only_a_plain_frame_is_an_answer(faults, answer):
    with Service(*faults) as service, closing(HttpClient(service.origin)) as client:
        service.intercept = lambda _: answer
        with pytest.raises(Unreachable):
            client.exchange(b"frame")
        service.faults, service.intercept = set(), lambda request: (200, request.body, FRAME)
        assert client.exchange(b"frame") == b"frame"
