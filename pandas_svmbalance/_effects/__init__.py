"""Effects from a finished match.

`analysis` and `inputs` turn a match and an outcome into a `Sample`; `model` chooses an outcome
model for it; `fit` gives estimates and errors; `effect`, `curve` and `sensitivity` make the tables.
"""

from .curve import dose_response
from .effect import effect
from .sensitivity import sensitivity

__all__ = ["dose_response", "effect", "sensitivity"]
