"""Each stepper by itself, without the engine, on a linear loss whose optimum is known."""

import math

import pytest
import torch
from toys import SHAPE

from art_ext import Affine, Delta
from art_ext.goals import NEAREST, Untargeted
from art_ext.image_format import ImageFormat
from art_ext.metrics.objectives import Objective
from art_ext.schedules import least_budget, search
from art_ext.steppers.base import Answer, Images, Problem, Slots, Start
from art_ext.steppers.descent import Descent, Gentle, Smoothed
from art_ext.steppers.fixed import DivergentDescent, FixedDescent
from art_ext.steppers.looks import Candidates, Look
from art_ext.steppers.paper import Adam
from art_ext.steppers.patches import Patches
from art_ext.steppers.shrink import Shrink
from art_ext.steppers.slide import Slide, SlideSteps
from art_ext.steppers.stretch import Stretch, StretchSteps
from art_ext.threats.space import Space

EPS, CPU = 0.1, torch.device("cpu")
WEIGHT = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))
SMOOTH_WEIGHT = torch.linspace(-1, 1, SHAPE[2]).expand(SHAPE) + 0.01
X = torch.full((1, *SHAPE), 0.5)


def problem_of(threat=None):
    return Problem(Space.of(threat or Delta(EPS), ImageFormat.of(SHAPE, True, (0, 1)), CPU), Untargeted())


def drive(stepper, settings, steps, margin, weight=WEIGHT, start=None, x=X):
    """Each step's point, margin and verdict. The clean `margin` is in units of the most that a δ can take off."""
    space, zero, unit = stepper.space, torch.zeros(1, dtype=torch.long), EPS * weight.abs().sum()
    images = Images(zero, x, zero, zero, zero > 0, None, torch.tensor([[1.0, 0.0]]))
    slots, clean = (
        Slots(images, *space.limits(x, None), zero + NEAREST, zero, zero, zero + steps),
        torch.tensor([margin]),
    )
    point = torch.zeros(1, space.size) if start is None else start
    state, trace = stepper.init(settings, Start(point, clean, clean, clean + math.inf), slots), []
    for step in range(steps):
        slots = slots._replace(step=zero + step)
        rendering = space.render(x.expand(stepper.width, *SHAPE), stepper.ask(state, slots).points, None, True)
        image = rendering.image.detach().requires_grad_()
        margins = margin + ((image - x) * weight).sum((1, 2, 3)) / unit
        loss, slopes, slope = margins[:1], [], image
        if stepper.wants_gradient:
            loss = stepper.loss(torch.stack([margins, 0 * margins], 1), slots)
            slopes = rendering.pull_back(slope := torch.autograd.grad(loss.sum(), image)[0])
        margins = margins.detach()
        state, verdict = stepper.tell(
            state, slots, Answer(rendering, margins[None], margins.min()[None], loss.detach(), slopes, slope)
        )
        trace.append((rendering.point.detach()[margins.argmin()], margins.min().item(), verdict))
        if verdict.giving_up is not None and verdict.giving_up:
            break
    return trace


def test_a_gentle_step_goes_just_past_the_boundary():
    point, margin, _ = drive(Gentle(problem_of()), search.GENTLE, 11, 0.1)[1]
    assert (point.abs().max(), margin) == pytest.approx((0.12, -0.02), abs=1e-5)


def test_gentle_steps_try_the_far_side_once_where_the_boundary_is_out_of_reach():
    assert [margin for _, margin, _ in drive(Gentle(problem_of()), search.GENTLE, 11, 3.0)] == pytest.approx([3, 2])


def test_descent_reaches_the_optimum_and_finds_every_promise_kept():
    (_, _, first), (_, margin, last) = drive(Descent(problem_of()), search.DESCENT, 7, 1.5)
    assert (first.evidence.promise, margin) == pytest.approx((1, 0.5), abs=1e-5)
    assert [value.item() for value in last.evidence] == pytest.approx([0, 0, 2], abs=1e-4)


def test_smoothed_descent_asks_about_noisy_points_and_ends_at_the_optimum():
    trace = drive(Smoothed(problem_of()), search.NOISY, 11, 1.5)
    assert trace[0][0].std() > 0.5
    assert trace[-1][1] == pytest.approx(0.5, abs=1e-5)


def test_patches_get_most_of_the_way_without_a_gradient_and_stop_where_nothing_helps():
    assert drive(Patches(problem_of()), search.LARGE_PATCHES, 100, 1.0, SMOOTH_WEIGHT)[-1][1] < 0.1
    assert len(drive(Patches(problem_of()), search.SMALL_PATCHES, 100, 1e4)) == search.SMALL_PATCHES.memory + 1


def test_candidates_find_the_best_corner_and_a_look_changes_nothing():
    ramp = (0.5 + 0.4 * SMOOTH_WEIGHT)[None]
    point, _, _ = drive(Candidates(problem_of(Affine(pixels=(1, 0))), 0), 5.0, 1, 9.0, torch.ones(SHAPE), x=ramp)[0]
    assert point.tolist() == [0, 1, 0, 0, 0]
    assert drive(Look(problem_of()), None, 1, 2.0)[0][1] == 2


@pytest.mark.parametrize("kind", [FixedDescent, DivergentDescent])
def test_fixed_steps_reach_the_optimum_and_never_win(kind):
    _, margin, verdict = drive(kind(problem_of(), 5), None, 6, 0.5)[-1]
    assert (margin, verdict.won) == (pytest.approx(-0.5, abs=1e-5), False)


def test_adams_first_step_is_its_rate():
    point, _, _ = drive(Adam(problem_of(), 20), None, 2, 0.5)[1]
    torch.testing.assert_close(EPS * point, -0.01 * WEIGHT.sign().flatten(), atol=2e-5, rtol=0)


def l2(x, x_adv):
    return (x_adv - x).flatten(1).square().sum(1)


@pytest.mark.parametrize("margin", [0.1, 0.97])
def test_a_slide_finds_the_least_change_even_with_most_pixels_on_their_bounds(margin):
    problem, corner = problem_of(), -WEIGHT.sign().view(1, -1)
    slide = Slide(problem, Objective([l2], None, X, problem.space.pixel_range))
    least = min(verdict.score for *_, verdict in drive(slide, SlideSteps(0.5, 0.04, 0.7), 100, margin, start=corner))
    clipped = (torch.linspace(0, 5, 5000)[:, None] * WEIGHT.abs().flatten()).clamp(max=1)
    optimum = clipped[(clipped @ WEIGHT.abs().flatten() > margin * WEIGHT.abs().sum()).int().argmax()]
    assert least == pytest.approx(EPS**2 * optimum.square().sum().item(), rel=0.03)


@pytest.mark.parametrize("norm", [math.inf, 2])
def test_shrinking_ends_at_the_least_scale(norm):
    eps, margin = EPS * (1 if norm > 2 else WEIGHT.abs().sum() / WEIGHT.norm()), 0.3
    problem = problem_of(Delta(float(eps), norm))
    start = problem.space.steepest(-WEIGHT.sign().view(1, -1))
    trace = drive(Shrink(problem), least_budget.LONG, 60, margin, start=start)
    assert min(verdict.score.item() for *_, verdict in trace) == pytest.approx(margin, rel=0.005)


def test_a_stretch_finds_the_least_scale_that_holds():
    problem = problem_of()
    stretch = Stretch(problem, problem.space.scale_of)
    trace = drive(stretch, StretchSteps(1.02, 0), 20, 0.5, start=-0.4 * WEIGHT.sign().view(1, -1))
    assert 0.5 < min(point.abs().max() for point, margin, _ in trace if margin < 0) < 0.511
