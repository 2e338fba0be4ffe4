"""The running service's answer to the helper."""

import os
import time
from typing import Protocol

from msgspec import json

from ...outbox import Outbox
from ...readings.redaction import redact
from ...uplink.link import Link
from ...uplink.sender import Sender
from .health import Health
from .updates import Updates


class RunningNode(Protocol):
    updates: Updates
    outbox: Outbox
    sender: Sender

    @property
    def link(self) -> Link: ...

    @property
    def source_names(self) -> set[str]: ...

    @property
    def changed_sources(self) -> set[str]: ...


def answer(node: RunningNode) -> bytes:
    updates, outbox, sender, now = node.updates, node.outbox, node.sender, time.monotonic()
    receipts, errors = sender.receipts, outbox.summary().errors
    health = Health(
        serial=updates.build.serial if updates.build else 0,
        process=os.getpid(),
        request=updates.request,
        wanted=updates.wanted.serial if updates.wanted else 0,
        has_receipt=bool(receipts["batch"] or (receipts["heartbeat"] and not outbox.ready(1))),
        rejected=receipts["rejected"],
        link_problem=redact(sender.session.refusal or node.link.problem or ""),
        errors=errors,
        sources=sorted(node.source_names),
        changed=sorted(node.changed_sources),
        idle=outbox.activity.idle_seconds(now),
        steady=outbox.activity.steady(updates.wanted.probation / 2, now) if updates.wanted else [],
    )
    return json.encode(health)
