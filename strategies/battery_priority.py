"""The battery term of energy-aware node selection."""

import numpy as np
from numpy.typing import NDArray

from wattflower import Round


def compute_battery_priority(r: Round, joules: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each node's charge relative to the maximum, or almost 0 if it is below `joules`."""
    charge = r.battery_joules
    max_charge = charge[np.isfinite(charge)].max(initial=0) or 1
    return np.where(charge >= joules, np.minimum(charge / max_charge, 1), 0) + 1e-9
