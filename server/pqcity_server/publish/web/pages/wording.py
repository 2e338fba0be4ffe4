"""What the pages call each kind of refusal, and each step."""

from pqcity_core.protocol.frames import Reason

from ....query.costs import STEPS

STEP_NAMES = [step.rpartition("_")[2] for step in STEPS]
STEP_LENGTHS = {1: "second", 60: "minute", 3600: "hour", 86_400: "day"}  # of a chart's points
REASONS = {
    Reason.DUPLICATE: "A batch came again, and was stored only once.",
    Reason.UNKNOWN_VERSION: "Of another protocol version. Upgrade the older of node and server.",
    Reason.UNKNOWN_KEM_KEY: "Sealed for a key that the server does not hold. The node syncs again.",
    Reason.UNKNOWN_CHANNEL: "Sent on a channel that has ended. The node opens another.",
    Reason.UNKNOWN_TRIAL: "Of a trial that the server does not know, or whose key was replaced.",
    Reason.NOT_ALLOWED: "Its algorithms are not under “allow” in server.toml.",
    Reason.TOKEN_EXPIRED: "The invite had expired.",
    Reason.ERASED: "Readings that an erasure covers, which were not stored.",
    Reason.BUSY: "The server was busy. The node sends again.",
    Reason.MALFORMED: "Not a frame of this protocol.",
    Reason.OVERSIZE: "Larger than a frame may be.",
    Reason.UNKNOWN_NODE: "It names a node that has not enrolled.",
    Reason.UNKNOWN_SIGNER: "Signed with a key that the node never declared.",
    Reason.UNKNOWN_ROOT: "Meant for another server.",
    Reason.UNKNOWN_TOKEN: "The invite is not one of this server's.",
    Reason.TOKEN_USED: "The invite had already been used.",
    Reason.WRONG_TOPIC: "Published on another node's topic.",
    Reason.BAD_SIGNATURE: "Forged, or changed on the way.",
    Reason.BAD_CIPHERTEXT: "It could not be decrypted.",
    Reason.BAD_BATCH: "Authentic, but its content is ill-formed.",
    Reason.REPLAYED_SYNC: "A recorded sync was sent again.",
    Reason.TOO_MANY_SYNCS: "The node syncs too often.",
    Reason.OVER_QUOTA: "The node has sent more than “node_gb_a_day” allows.",
    Reason.REVOKED: "Sent by a revoked card.",
    Reason.CLONED: "Two machines use one card.",
}
