"""A baseline: the flow of the prototype that Seedorf et al. published in 2025, written anew.

For each message the client fetches the KEM key, encapsulates, encrypts with AES-CBC, hashes with
SHA3-512, signs, and posts hex in JSON along with its own public key. Flask's development server
verifies with that key, so anybody can forge a reading. It is here only to be measured.
"""

import csv
import hashlib
import logging
import multiprocessing
from pathlib import Path
from time import perf_counter, perf_counter_ns
from typing import Any

import requests
from Crypto.Cipher import AES
from Crypto.Util.Padding import pad, unpad
from flask import Flask, abort, request
from werkzeug.serving import make_server

import pqcity_crypto as crypto

from .. import workload
from ..workload import KEM, SIGNATURE

BACKEND = "pqclean"


def rate(folder: Path, readings: int, batch_size: int) -> float:
    """Readings a second, from one client that has its payloads ready."""
    payloads = [workload.page(batch_size, start) for start in range(0, readings, batch_size)]
    kem, scheme = crypto.kem(KEM, BACKEND), crypto.signature(SIGNATURE, BACKEND)
    public, secret = scheme.generate()
    sign = scheme.signer(secret)
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    server = spawn.Process(target=_serve, args=(folder / "prototype.csv", theirs), daemon=True)
    server.start()
    theirs.close()
    try:
        url, start = f"http://127.0.0.1:{ours.recv()}", perf_counter()
        for payload in payloads:
            key = bytes.fromhex(requests.get(f"{url}/key", timeout=60).json()["key"])
            shared, capsule = kem.encapsulator(key)()
            cipher = AES.new(shared, AES.MODE_CBC)
            ciphertext = cipher.encrypt(pad(payload, AES.block_size))
            signature = sign(hashlib.sha3_512(ciphertext).digest())
            parts = [capsule, bytes(cipher.iv), ciphertext, signature, public]
            answer = requests.post(url, json=[part.hex() for part in parts], timeout=60)
            if answer.json()["plaintext"] != payload.decode():
                raise RuntimeError("the prototype's server returned another plaintext")
        return len(payloads) * batch_size / (perf_counter() - start)
    finally:
        server.kill()
        server.join()


def _serve(log: Path, pipe: Any) -> None:
    app, kem = Flask(__name__), crypto.kem(KEM, BACKEND)
    scheme = crypto.signature(SIGNATURE, BACKEND)
    public, secret = kem.generate()
    decapsulate = kem.decapsulator(secret)

    @app.get("/key")
    def key() -> dict[str, str]:
        return {"key": public.hex()}

    @app.post("/")
    def receive() -> dict[str, str]:
        capsule, iv, ciphertext, signature, signer = map(bytes.fromhex, request.get_json())
        start = perf_counter_ns()
        if not scheme.verifier(signer)(hashlib.sha3_512(ciphertext).digest(), signature):
            abort(403)
        padded = AES.new(decapsulate(capsule), AES.MODE_CBC, iv).decrypt(ciphertext)
        with log.open("a", newline="") as file:
            csv.writer(file).writerow([KEM, SIGNATURE, perf_counter_ns() - start])
        return {"plaintext": unpad(padded, AES.block_size).decode()}

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    pipe.send(server.port)
    server.serve_forever()
