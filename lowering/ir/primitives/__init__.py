"""The primitives that every node is lowered to. Each class holds all its rules: see `Primitive`.

A family's module also has the constructors of its primitives, which `build` collects.
"""

from brainc.lowering.ir.primitives.algorithms import *  # noqa: F403
from brainc.lowering.ir.primitives.base import *  # noqa: F403
from brainc.lowering.ir.primitives.indexing import *  # noqa: F403
from brainc.lowering.ir.primitives.maps import *  # noqa: F403
from brainc.lowering.ir.primitives.pairs import *  # noqa: F403
from brainc.lowering.ir.primitives.products import *  # noqa: F403
from brainc.lowering.ir.primitives.recurrences import *  # noqa: F403
from brainc.lowering.ir.primitives.reductions import *  # noqa: F403
from brainc.lowering.ir.primitives.sources import *  # noqa: F403
from brainc.lowering.ir.primitives.views import *  # noqa: F403
