"""Every bound on input. docs/reference/api.md says what happens past each."""

KIB = 1024
MIB = 1024 * KIB

REQUEST_BYTES = 4 * MIB
PROPOSAL_BYTES = 256 * KIB
EVENT_BYTES = 256 * KIB
RESULT_BYTES = 1 * MIB
ENTITY_BYTES = 1 * MIB
ATTRIBUTES_BYTES = 16 * KIB
COMMENT_BYTES = 4 * KIB
ID_BYTES = 256
JSON_DEPTH = 32
RISK_KINDS = 64
OPEN_LOOKUPS = 256
FOR_EACH_ELEMENTS = 10_000
USER_MESSAGES = 10
FINDINGS = 50
REVIEW_VERSIONS = 20
GAPS = 50
SEARCHABLE_VALUES = 1000
# A type whose secret fields lie on more paths than this is secret whole.
SECRET_PATHS = 10_000
# A session remembers untrusted values, trusted ones and the user's words until it holds so much.
UNTRUSTED_BYTES, TRUSTED_BYTES, WORDS_BYTES = 1 * MIB, 3 * MIB, 6 * MIB
UNTRUSTED_VALUES = 200
ORIGIN_VALUES = 10_000
BATCH_CALLS = 1000
# A client takes 4 MiB by default, and would otherwise lose every answer.
BATCH_RESPONSE_BYTES = 3 * MIB
WAITING_CALLS = 4000
WAITING_BYTES = 32 * MIB
# The memory that the calls of one commit may take, as estimated. Further calls wait for the next.
COMMIT_BYTES = 48 * MIB
SMALL_REQUEST_BYTES = 16 * KIB
UNREAD_CALLS = 1000
UNREAD_S = 5
ARRIVING_REQUESTS = 8
ARRIVAL_WAIT_S = 1
STALLED_S = 10
WAITING_CLAIMS = 1000
STREAMS = 200
WAIT_S = 3600
HINT_CHARACTERS = 16_000
WAITING_HINTS = 32
HINT_WAIT_S = 2
