"""How much an input may ask for. Each limit is far above real use, and turns a hang or a crash into a message.

`docs/limits.md` states every one of them, and a test compares the two.
"""

# Text
SOURCE_CHARACTERS = 4_000_000  # of a network or a config with all that it includes
INCLUDES = 1_000
INCLUDE_DEPTH = 50
BRACKET_DEPTH = 100_000
IDENTIFIER_LENGTH = 10_000

# Evaluation
CALL_DEPTH = 25_000
PENDING_EVALUATIONS = 650_000  # expressions that wait for another's value
EVALUATION_STEPS = 1_000_000
STEPS_PER_NODE = 100  # further steps that each node earns, so that a computation that builds nothing is stopped soon
ARRAY_LENGTH = 1_000_000
STRING_LENGTH = 4_000_000

# Networks
NODES = 100_000
RANK = 32
TENSOR_SIZE = 2**40  # values in one sample or parameter
NAME_LENGTH = 400  # a longer node name is abbreviated, or names would grow with the square of the depth

# Operations. But for padding, the code that is generated grows with each of these.
NEGATIVE_SAMPLES = 10_000
STACK_LAYERS = 1_000
STREAM_DELAY = 20_000  # `timeStep`, where sequences come in pieces
WINDOWS_ON_AN_AXIS = 2**14  # of a pooling, over one value
WINDOWS_ON_A_VALUE = 2**16
PADDING = 2**28  # values that a convolution or a pooling adds to a sample

# Configs
CONFIG_BRACKET_DEPTH = 10_000
BLOCK_ENTRIES = 100_000
VARIABLE_DEPTH = 100
COMMANDS = 1_000
IMAGE_SIDE = 2**14  # to which a reader scales
ESTIMATION_MINIBATCHES = 1_000_000  # `itersPerNode`

# NDL and MEL
NDL_DEPTH = 100  # of brackets, and of calls within calls and macros
NDL_NAME_LENGTH = 1_000  # of a node, with the names of the macro calls around it

# Data files
MATRIX_FILE_BYTES = 2**28
LINE_BYTES = 2**28
LATTICE_NUMBERS = 2**24  # of one that is unpacked; they name each other's places, which floats must hold exactly

# Model files
MODEL_LINKS = 2_000_000  # a few bytes of `RowRepeat` can ask for many
MODEL_NAME_BYTES = 2**17  # in CNTK's binary format
PROTOBUF_BYTES = 2**31  # protobuf's own limit
PROTOBUF_ENTRIES = 3_000_000  # in all dictionaries and lists together
PROTOBUF_TABLE_VALUES = 2**24  # in all the tables that attributes ask for, such as a one-hot's classes

# Messages
ERRORS = 50
WARNINGS = 100
MESSAGE_CHARACTERS = 2_000  # in one line; its middle is left out
