"""How much other work takes about as long as one step of evaluation.

The limit on steps is what stops a runaway text. So a step whose time grows with the text, such as a search through
all enclosing scopes, also adds `amount // RATE` steps.
"""

ITEMS = 4  # arguments to match, or members of a cycle to sort out
SCOPES = 16  # that the search for a name may pass
SEARCHED_VALUES = 256  # in a scan of those that are being evaluated
WALKED_NODES = 2
CHARACTERS = 64  # copied or compared
PARSED_CHARACTERS = 16  # of a matrix that is written as a string
NUMBERS = 64  # of a parameter's values

# The other way round: work that costs several steps.
STEPS_PER_ERROR = 20  # to word it
STEPS_PER_TYPE = 5  # to infer a node's
