"""Weighs a candidate's needs against each other without averaging them away."""

import numpy as np

from qualia_core.geometry.pose import Floats


def utility(scores: Floats) -> Floats:
    """The mean of each column's scores × exp(the log-mean-exp of those scores about that mean).

    The second factor is 1 for even scores and grows with their spread. So, of two candidates with
    the same mean, the one that meets one need strongly wins.
    """
    mean = scores.mean(axis=0)
    value: Floats = mean * np.exp(scores - mean).mean(axis=0)
    return value
