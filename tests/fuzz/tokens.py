"""Tokens: any text, and any bytes under a right checksum."""

import base64
from hashlib import sha256

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.limits import MAX_TOKEN_CHARACTERS
from pqcity_core.protocol.token import PREFIX, Token


class Target:
    def __init__(self, folder):
        token = Token("http://127.0.0.1:8470", bytes(range(32)), bytes(range(32, 64)))
        self.seeds = [b"\0" + token.text().encode(), b"\1" + encode(token)]

    def __call__(self, data):
        body = data[1:]
        if data[:1] == b"\1":
            text = PREFIX + base64.urlsafe_b64encode(body + sha256(body).digest()[:4]).decode()
        else:
            text = body.decode(errors="surrogateescape")  # as an argument arrives
        try:
            token = Token.parse(text)
        except PqcityError as error:
            assert "\n" not in str(error)
            return
        assert len(token.root) == len(token.secret) == 32
        assert len(token.text()) > MAX_TOKEN_CHARACTERS or Token.parse(token.text()) == token

    def close(self):
        pass
