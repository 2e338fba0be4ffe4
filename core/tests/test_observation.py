import pytest
from hypothesis import given
from hypothesis import strategies as st

from pqcity_core.observation import interpret, too_deep


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ("7", 7),
        ('"7"', 7),
        ('" -1.5e2 "', -150),
        ("true", 1),
        ("false", 0),
        ("null", None),
        ("1e999", None),
        ('"NaN"', None),
        ('"inf"', None),
        ('"1_000"', None),
        ('"blue"', None),
        ('"1,5"', None),
        ("[1]", None),
        ('{"a":1}', None),
        ('""', None),
        ('"true"', None),
        ("1" + "0" * 400, None),
        ('"\\u0037"', 7),
        ("-0.0", 0),
        ("NaN", None),
    ],
)
def test_values(result, value):
    for rest in (b"", b',"@iot.id":1,"phenomenonTime":"2026-01-01T00:00:00Z"'):
        assert interpret(b'{"result":%s%s}' % (result.encode(), rest)).value == value


@pytest.mark.parametrize(
    ("written", "time", "zoneless"),
    [
        ("1970-01-01T00:01:00Z", 60, False),
        ("1970-01-01T09:01:00+09:00", 60, False),
        ("1970-01-01t00:01:00.500000000z", 60.5, False),
        ("1970-01-01T00:01:00Z/1970-01-01T00:02:00Z", 60, False),
        ("1970-01-01T00:01:00", 60, True),
        ("0001-01-01T00:00:00+09:00", -62135629200, False),
        ("yesterday", None, False),
        ("20260101", None, False),
    ],
)
def test_times(written, time, zoneless):
    facts = interpret(b'{"phenomenonTime":"%s"}' % written.encode())
    assert (facts.time, facts.zoneless, facts.key) == (time, zoneless, written)


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        (b'"@iot.id":9007199254740993', "9007199254740993"),
        (b'"@iot.id":123456789012345678901234567890', "123456789012345678901234567890"),
        (b'"@iot.id":"urn:\\u00e9"', "urn:é"),
        (b'"@iot.id":0', "0"),
        (b'"@iot.id":1.50', "1.50"),
        (b'"id":"a"', "a"),
        (b'"@iot.id":5,"result":NaN', "5"),
    ],
)
def test_ids_are_kept_as_written(fields, key):
    assert interpret(b"{%s}" % fields).key == key


def test_nesting_counts_only_outside_strings():
    assert too_deep(b"[" * 65 + b"]" * 65)
    assert not too_deep(b"[" * 64 + b"]" * 64)
    assert not too_deep(b'["\\"' + b"[" * 100 + b'"]')
    assert interpret(b'{"result":' + b"[" * 100_000).value is None


@given(st.binary() | st.text().map(lambda text: b'{"@iot.id":"%s"}' % text.encode()))
def test_anything_gets_a_key_that_a_database_can_hold(text):
    key = interpret(text).key
    assert 0 < len(key) <= 500
    assert b"\0" not in key.encode()
