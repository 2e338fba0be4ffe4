"""Datagrams into the server's side of CoAP, with no socket. A marker separates them.

A sender whose address is not confirmed must get no more bytes than it sent.
"""

from aiocoap import Code, Type

from pqcity_core.transport import coap, coap_server

NEXT, ECHO = b"NEXT", b"THE ECHO"  # the second stands for the real one, which nobody can guess
SENDER = "127.0.0.1", 1000


def post(**fields):
    return coap.encode(Type.CON, 1, b"t", code=Code.POST, uri_path=coap.PATH, **fields)


class Target:
    def __init__(self, folder):
        blocks = [
            post(payload=bytes(16), block1=coap.Block(n, n < 2, 0), request_tag=[b"a"])
            for n in range(3)
        ]
        rest = post(block2=coap.Block(1, False, 6), request_tag=[b"a"], echo=ECHO)
        self.seeds = [
            coap.encode(Type.CON, 1, b"", code=Code.EMPTY),
            post(payload=b"frame", echo=ECHO, size1=5, accept=42),
            NEXT.join([*blocks, blocks[-1], rest]),
        ]

    def __call__(self, data):
        server = coap_server.CoapServer(self.answer)
        echo = server._echo(SENDER, 0)
        for datagram in data.split(NEXT):
            sent = []
            server.receive(datagram.replace(ECHO, echo), SENDER, sent.append, 0)
            assert len(sent) <= 1
            if sent and ECHO not in datagram:
                assert len(sent[0]) <= len(datagram), "a forged sender is sent more than came"

    def answer(self, frame, host, reply):
        reply(bytes(3000))
        return True

    def close(self):
        pass
