"""The protocol's limits. Both sides rely on them; `docs/protocol.md` lists them."""

PROTOCOL = 2  # the version that this code speaks; a peer that states an earlier one is refused

MAX_FRAME_BYTES = 1_990_000  # with its topic, under Mosquitto's default packet limit
MAX_BATCH_BYTES = 1_500_000  # decompressed; fits a frame even if it does not compress
MAX_RECORD_BYTES = 1_000_000
MAX_RECORDS = 10_000  # in one batch
MAX_NESTING = 64  # of JSON; deeper text is carried and stored but not interpreted
MAX_LABEL = 500  # characters in the name of a source or a series, or in an observation's id
MAX_HEADER_BYTES = 1_024
MAX_TOKEN_CHARACTERS = 2_048
MAX_PROOF_BYTES = 16_000_000
MAX_PROOF_READINGS = 200_000
MAX_STATEMENT_BYTES = 256_000_000  # what a proof holds, decompressed
MAX_CHECKPOINT_BATCHES = 10_000
MAX_SYNC_RANGES = 32  # which keeps a sync within MAX_HEADER_BYTES
MAX_VOUCHERS = 2  # in a handover: the identity that enrolled, and the one before the new one
MAX_CONTEXT_BYTES = 8_192  # of a compact frame that later ones are coded against
MAX_CONTEXTS = 256  # for each compact channel
MAX_LEDGER_COPY_BYTES = 131_072
LEDGER_COPY_ID_BYTES = 16  # with which a copy starts
MAX_TRIAL_PAIRS = 32
MAX_TRIAL_MESSAGES = 1_000  # for each pair
MAX_COUNT = 2**53
FIRST_HEARTBEAT = 2**52  # the sequence at which heartbeats start, apart from the outbox's batches

KEY_PIECE_BYTES = 131_072  # a larger KEM key takes several syncs, so a slow link makes progress
DICTIONARY_BYTES = 4_096  # of a context's records
COMPACT_FRAMES = 1 << 16  # what a channel's counter holds
EPOCH_SLACK_MS = 86_400_000  # how far the server's clock may have gone back across a restore

NODE_NAME = r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,62}\Z"  # safe in a topic, an account and a file name
