"""Lloyd-Max codebooks for one coordinate of a random unit vector."""

import math

import numpy as np
from numpy.typing import NDArray

_SLICES = 4096
_STANDARD_DEVIATIONS = 8
# Sixteen levels, the slowest case, have stopped moving in float32 by then.
_ROUNDS = 600


def codebook(dimensions: int, bits: int) -> NDArray[np.float32]:
    """The `2 ** bits` levels, ascending, to which rounding has the least mean squared error."""
    # The coordinate is the sine of an angle whose density is cos ** (dimensions - 2). Integrating
    # over the angle avoids the poles that the coordinate's own density has in two dimensions.
    reach = min(math.pi / 2, _STANDARD_DEVIATIONS / math.sqrt(dimensions))
    angles = np.linspace(-reach, reach, _SLICES + 1)
    middles = (angles[:-1] + angles[1:]) / 2
    density = np.cos(middles) ** (dimensions - 2)
    coordinates = np.sin(angles)
    mass = np.append(0, np.cumsum(density))
    moment = np.append(0, np.cumsum(density * np.sin(middles)))

    edges = np.interp(np.linspace(0, mass[-1], 2**bits + 1), mass, coordinates)
    for _ in range(_ROUNDS):
        moments, masses = (np.diff(np.interp(edges, coordinates, up)) for up in (moment, mass))
        levels = moments / masses
        edges[1:-1] = (levels[:-1] + levels[1:]) / 2
    return np.asarray(levels, np.float32)
