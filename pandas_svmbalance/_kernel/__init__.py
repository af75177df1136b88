"""The features of kernel mode.

`blocks` has their kinds, `features` their knots and weights, and `score` the treatment score.
`Kernel` puts them together, and adds the regions that a search finds.
"""

from .kernel import Kernel

__all__ = ["Kernel"]
