"""How much a network may ask for. Each limit is far above real use, and turns a hang or a crash into a message."""

SOURCE_CHARACTERS = 4_000_000  # of a network with all that it includes
INCLUDES = 1_000
INCLUDE_DEPTH = 50
CALL_DEPTH = 25_000
PENDING_EVALUATIONS = 300_000  # expressions that wait for another's value
EVALUATION_STEPS = 1_000_000
STEPS_PER_NODE = 100  # further steps that each node earns, so that a computation that builds nothing is stopped soon
ARRAY_LENGTH = 1_000_000
STRING_LENGTH = 4_000_000
NODES = 100_000
RANK = 32
TENSOR_SIZE = 2**40  # values in one sample or parameter
MATRIX_FILE_BYTES = 2**28
ERRORS = 50
NAME_LENGTH = 400  # a longer node name is abbreviated, or names would grow with the square of the depth
