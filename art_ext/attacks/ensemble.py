"""Our attacks inside ART's `AutoAttack`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from art.attacks.attack import EvasionAttack
from art.attacks.evasion import AutoAttack
from art.estimators.classification import PyTorchClassifier

from art_ext.attacks.named import DeltaStAdvAffineAttack


def auto_attack(
    estimator: PyTorchClassifier, attacks: Sequence[EvasionAttack] | None = None, **options: Any
) -> AutoAttack:
    """An ART `AutoAttack` that keeps warped results.

    `AutoAttack` silently drops any result beyond its own Lp `eps`, which makes a model look robust to
    warps. This one has `eps=np.inf`, so each attack is held to its own budget and to nothing else.

    :param attacks: Ours or ART's, in the order to run. By default, the paper's three stages together.
    :param options: For `AutoAttack`, such as `targeted` or `parallel_pool_size`.
    """
    if "eps" in options:
        raise TypeError("An `eps` on the ensemble would drop warped results. Set the budget on each attack.")
    if attacks is not None and len(attacks) == 0:
        raise ValueError("`attacks` is empty, so AutoAttack would run its own with no bound. Pass at least one.")
    members = [DeltaStAdvAffineAttack(estimator)] if attacks is None else list(attacks)
    return AutoAttack(estimator, eps=np.inf, attacks=members, **options)
