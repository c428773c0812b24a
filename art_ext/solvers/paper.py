"""The optimiser of Jordan et al. (2019), stopping per image."""

import numpy as np
import torch

from art_ext.solvers.attempts import Attempts
from art_ext.solvers.problem import Problem, Solution
from art_ext.threats import Threat

MIN_STEPS, MAX_STEPS = 20, 500
RATE, RATE_WITH_FLOW = 0.01, 0.001
BETAS, EPSILON = (0.9, 0.999), 1e-8


def paper_adam(problem: Problem, threat: Threat, max_iter: int) -> Solution:
    """Adam from zero on the clamped logit margin plus the stages' penalties.

    An image stops at its first success from step 20 on. One that never stops gets its lowest margin.
    """
    best = Attempts(problem, threat, max_iter)
    box, rows = best.box, best.open().nonzero()[:, 0]
    low, high = problem.pixel_range.limits(problem.x)
    span = (high - low).nan_to_num(posinf=1.0).expand(1, *problem.x.shape[1:])[0].cpu().numpy()
    # Adam is not free of scale, so it must see the parameters in the paper's units.
    per_unit = box.vector(stage.paper_unit(np.shape(span), span) for stage in threat.stages) / box.radius
    penalised = any(s.penalty(p) is not None for s, p in zip(threat.stages, box.params(best.unit), strict=True))
    rate = RATE_WITH_FLOW if penalised and len(threat.stages) > 1 else RATE
    problem, unit, lower, upper = problem.take(rows), best.unit[rows], box.lower[rows], box.upper[rows]
    mean, square = torch.zeros_like(unit), torch.zeros_like(unit)
    for step in range(max_iter + 1):
        if len(rows) == 0:
            break
        params = box.params(unit.requires_grad_())
        image = problem.render(threat, params)
        gaps = problem.gaps(problem.scores(image))
        margin = gaps.detach().amin(1)
        stops = (margin < best.aim[rows]) & (step >= min(MIN_STEPS, max_iter))
        best.record(rows, unit.detach(), gaps.detach())
        best.unit[rows] = torch.where(stops[:, None], unit.detach(), best.unit[rows])
        best.done[rows] = stops
        if step == max_iter:
            best.tally.forwards[rows] += 1
            break
        penalties = (stage.penalty(values) for stage, values in zip(threat.stages, params, strict=True))
        loss = (gaps.amin(1) - best.aim[rows]).clamp(min=0) + sum(p for p in penalties if p is not None)
        slope = best.tally.differentiate(rows, loss, image, unit)[0] * per_unit
        mean, square = mean.lerp(slope, 1 - BETAS[0]), square.lerp(slope**2, 1 - BETAS[1])
        spread = (square / (1 - BETAS[1] ** (step + 1))).sqrt() + EPSILON
        unit = (unit.detach() - rate * per_unit * mean / (1 - BETAS[0] ** (step + 1)) / spread).clamp(lower, upper)
        keep = (~stops).nonzero()[:, 0]
        if len(keep) < len(rows):
            rows, unit, mean, square, lower, upper = (t[keep] for t in (rows, unit, mean, square, lower, upper))
            problem = problem.take(keep)
    return Solution(box.params(best.unit), best.tally)
