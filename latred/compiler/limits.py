"""How large a body may be. Each limit lies above real use, and keeps a refusal quick."""

MAX_PARAMETERS = 48  # each takes 24 bytes of a kernel's 4096, and several registers
MAX_PASS_FIELDS = 64  # with the scratch fields that it loads
MAX_STEPS = 65_536  # on a tape, where those that compute nothing count an eighth
MAX_ARRAYS = 200_000  # once the shifts are applied
MAX_OPERATIONS = 200_000  # that are printed

MAX_CONSTANTS = 1 << 16  # in one array; more are surely a field's values
MAX_ELEMENTS = 1 << 20  # of a value that is not stored
MAX_TERMS = 1 << 24  # of a contraction, which two real matrices of the largest size have
MAX_PLACES = 20_000_000  # in all the tables of rearrangements, contractions and constants
MAX_BUFFERED_REALS = 1 << 20

MAX_REACH = 1 << 20  # of one shift
MAX_READS = 4096  # of a field at an offset
