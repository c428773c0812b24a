"""One track's runs, a run for each image: planning the lanes of its rounds, and taking in what they found."""

from typing import Any, NamedTuple

import numpy as np
import torch

from art_ext.engine.batch import LANE, Ended, Tally, upload
from art_ext.engine.outcomes import Outcome
from art_ext.schedules.base import PHASES, Progress, Round, Track
from art_ext.steppers.base import Images, Slots, Start
from art_ext.steppers.noise import mix
from art_ext.steppers.rows import apart, take, together

IDLE = -1
NO_WINNER = np.iinfo(np.int64).max
LATE = 0.8
"""A success that took more than this share of a limit suggests that others were missed."""
SURE_GAIN = 3
"""Among many tries one looks better by the error of steering alone, so a gain counts beyond this many errors."""


class Place(NamedTuple):
    """Where each run stands.

    :param round: `IDLE` before it starts, and past the last once it is over.
    :param pending: How many of the round's lanes have not ended.
    :param winner: The first of its columns that has won.
    :param claims: Its point seems to meet the goal, and is being confirmed.
    :param safety: How much farther across steering must get, having been wrong about this image.
    """

    round: np.ndarray
    pending: np.ndarray
    winner: np.ndarray
    claims: np.ndarray
    safety: np.ndarray


class Runs:
    """The rows are those of the engine's images. `found` has the best success of each, or else what it came with."""

    def __init__(self, track: Track) -> None:
        self.track, self.space = track, track.problem.space
        self.rounds = [each for own in track.rounds for each in (own, *(() if own.confirms else track.confirming))]
        self.long = next((number for number, each in enumerate(self.rounds) if each.is_long), len(self.rounds))
        self._zero = torch.zeros(self.space.size, device=self.space.device)
        self.place: Place
        self.progress: Progress
        self.found: Outcome

    def fresh(self, given: Outcome) -> tuple[Place, Progress, Outcome]:
        """The state of runs that have not started."""
        count, zeros, counts = len(given.point), np.zeros_like(given.aim), np.zeros_like(given.phase)
        origin = given.point if self.track.stages is None else apart(self._zero.expand(count, -1))
        progress = Progress(
            point=origin,
            pose=apart(self._zero.expand(count, -1)),
            score=np.where(given.success, np.inf, given.margin),
            margin=given.margin,
            clean_margin=given.clean_gaps.min(1),
            gaps=given.clean_gaps,
            promise=np.zeros_like(given.clean_gaps),
            smoothed_promise=zeros,
            surprise=zeros,
            travel=zeros,
            rough_gain=zeros,
            gradients=counts,
            dead_gradients=counts,
            forwards=counts,
        )
        return Place(counts + IDLE, counts, counts, counts > 0, zeros), progress, given._replace(point=origin)

    @property
    def is_over(self) -> np.ndarray:
        return self.place.round == len(self.rounds)

    def advance(self, spent: np.ndarray) -> list[np.ndarray]:
        """Move each run that waits on to the next round that gives it any lanes, and return those.

        :param spent: The gradients that each image has had before, which count towards the track's limit.
        """
        place, planned = self.place, []
        ready = np.flatnonzero((place.pending == 0) & (place.round != IDLE) & ~self.is_over)
        for number in range(place.round[ready].min(initial=len(self.rounds)), len(self.rounds)):
            if not len(here := ready[place.round[ready] == number]):
                continue
            if self.rounds[number] in self.track.confirming:
                entering = here[place.claims[here]]
            else:
                # A success that holds only between levels stands, now that mending it has failed.
                stands = place.claims[here] & self.found.between_levels[here] & ~self.found.is_open[here]
                place.round[here[stands]], place.claims[here] = len(self.rounds), False
                entering = here = here[~stands]
            if len(entering):
                planned.append(self._plan(number, entering, spent[entering]))
            place.round[here[place.pending[here] == 0]] += 1
        return planned

    def _plan(self, number: int, rows: np.ndarray, spent: np.ndarray) -> np.ndarray:
        progress, round_ = take(self.progress, rows), self.rounds[number]
        steps, rivals = round_.plan(progress)
        learns = np.array([lane.stepper.wants_gradient for lane, _ in round_.columns])
        price = np.array([2 if lane.stepper.wants_gradient else lane.stepper.width for lane, _ in round_.columns])

        def within(left: Any, wanted: np.ndarray) -> np.ndarray:
            """Earlier lanes have the first call on what is left."""
            return np.clip(left[:, None] - (wanted.cumsum(1) - wanted), 0, wanted).astype(np.int64)

        left = np.minimum(self.track.most_gradients - spent, self.track.own_gradients) - progress.gradients
        share = np.array([lane.share for lane, _ in round_.columns])
        steps = np.where(share > 0, np.clip(share * left[:, None], 0, steps).astype(np.int64), steps)
        limit = np.where(learns, within(left, steps * learns), steps)
        if round_.confirms:
            limit = np.where(learns, within(self._passes_left(progress) + 1, 3 * limit) // 3, limit)
        else:
            limit = within(self._passes_left(progress) - 1, price * limit) // price
        allowance = limit * learns
        # A lane that is cut short still gets to look at where its last step led.
        limit = limit + ((allowance > 0) & (allowance < steps))
        images, columns = limit.nonzero()
        lanes = np.zeros(len(images), LANE)
        lanes["run"], lanes["round"], lanes["column"] = rows[images], number, columns
        for name, values in (("rival", rivals), ("steps", steps), ("allowance", allowance), ("limit", limit)):
            lanes[name] = values[images, columns]
        self.place.pending[rows], self.place.winner[rows] = np.count_nonzero(limit, axis=1), NO_WINNER
        return lanes

    def _passes_left(self, progress: Progress) -> np.ndarray:
        """Less the look at the clean image, and two to confirm a success."""
        return self.track.most_passes - 3 - 2 * progress.gradients - progress.forwards

    def start(self, lanes: np.ndarray, images: Images) -> tuple[Slots, Any, Tally]:
        """The slots of some columns that belong to one `Lane`."""
        rows, space, device = lanes["run"], self.space, self.space.device
        lane, progress = self.rounds[lanes["round"][0]].columns[lanes["column"][0]][0], self.progress
        names = ("run", "round", "column", "rival", "steps", "allowance", "limit", "step")
        run, number, column, rival, steps, allowance, limit, step = upload(np.stack([lanes[n] for n in names]), device)
        source = self.found if lane.start == "origin" else progress
        facts = source.margin, progress.clean_margin, self.found.size, self.found.aim, self.found.tolerance
        known = np.stack([values[rows] for values in (*facts, self.place.safety)])
        margin, clean_margin, size, aim, tolerance, safety = upload(known, device)
        aim = aim if lane.exact or self.rounds[lanes["round"][0]].confirms else aim - safety
        images = take(images, run)
        key = mix(mix(images.seed, number), column)
        slots = Slots(images, *space.limits(images.x, images.mask), rival, key, step, steps)
        point = together(source.point[rows])
        if lane.start == "pose" and space.has_pose:
            point = torch.where(space.is_pose, together(progress.pose[rows]), point)
        if lane.start == "random":
            drawn = space.sample(self.track.problem.noise.normal(mix(key, -1), space.size))
            point = drawn if all(stage.is_pose for stage in space.stages) else torch.where(space.is_pose, point, drawn)
        state = lane.stepper.init(lane.settings, Start(point, margin, clean_margin, size), slots)
        return slots, state, Tally.fresh(point, progress.gaps.shape[1], aim, tolerance, allowance, limit)

    def settle(self, ended: Ended) -> None:
        """Take in all of a round's lanes up to the winner, for some runs, in a fixed order."""
        round_ = self.rounds[ended.lanes["round"][0]]
        lanes, tally = take(ended, np.lexsort((ended.lanes["column"], ended.lanes["run"])))
        rows, firsts, owners = np.unique(lanes["run"], return_index=True, return_inverse=True)
        progress, found, plans = self.progress, self.found, [round_.columns[column][0] for column in lanes["column"]]
        gradients, widths = np.minimum(lanes["step"], lanes["allowance"]), [lane.stepper.width for lane in plans]
        np.add.at(progress.gradients, lanes["run"], gradients)
        np.add.at(progress.forwards, lanes["run"], lanes["step"] * widths - gradients + tally.second_looks)
        np.add.at(progress.dead_gradients, lanes["run"], tally.dead_gradients)
        chosen = np.lexsort((tally.score, ~tally.won, owners))[firsts]
        best: Tally = take(tally, chosen)
        self.place.round[rows] += 1
        if round_.confirms:
            self._confirm(rows, best)
            return
        self._learn(round_, lanes, tally, firsts, np.array([lane.rough for lane in plans]))
        supersedes = np.array([plans[index].exact for index in chosen]) & (found.steering_error[rows] > 0)
        # A gain within the rounding of another batch would make the result depend on the neighbours.
        better = best.won | (
            best.score < np.where(supersedes, np.inf, progress.score[rows] - best.tolerance / 50 * ~found.success[rows])
        )
        self._attempt(rows[better], take(best, better))
        self.place.claims[rows] = better & (best.margin < best.aim)
        news = rows[better & ~found.success[rows]]
        found.phase[news] = [PHASES.index(plans[index].phase) for index in chosen[better & ~found.success[rows]]]
        passes = 2 * progress.gradients[news] + progress.forwards[news]
        used = np.maximum(progress.gradients[news] / self.track.most_gradients, passes / self.track.most_passes)
        found.late[news] = round_.is_last | (used > LATE)

    def _learn(self, round_: Round, lanes: np.ndarray, tally: Tally, firsts: np.ndarray, rough: np.ndarray) -> None:
        progress, runs, rows, evidence = self.progress, lanes["run"], lanes["run"][firsts], tally.evidence
        progress.gaps[rows] = np.minimum(progress.gaps[rows], np.minimum.reduceat(tally.gaps, firsts))
        # A smoothed gradient is not meant to foretell the next loss.
        np.add.at(progress.surprise, runs[~rough], evidence.surprise[~rough])
        np.add.at(progress.travel, runs[~rough], evidence.travel[~rough])
        aimed, nearest = ~rough & (lanes["rival"] >= 0), ~rough & (lanes["rival"] < 0)
        progress.promise[runs[nearest]] = evidence.promise[nearest, None]
        progress.promise[runs[aimed], lanes["rival"][aimed]] = evidence.promise[aimed]
        np.maximum.at(progress.smoothed_promise, runs[rough], evidence.promise[rough])
        plain, by_rough = (np.minimum.reduceat(np.where(own, tally.margin, np.inf), firsts) for own in (~rough, rough))
        gain = np.minimum(plain, progress.margin[rows]) - SURE_GAIN * self.found.steering_error[rows]
        progress.rough_gain[rows] += np.where(by_rough < gain, gain, 0) - np.where(by_rough < gain, by_rough, 0)
        if round_.lanes[0].phase == "poses":
            progress.pose[rows] = np.add.reduceat(tally.point, firsts)

    def _attempt(self, rows: np.ndarray, best: Tally) -> None:
        progress = self.progress
        progress.point[rows], progress.score[rows], progress.margin[rows] = best.point, best.score, best.margin

    def _confirm(self, rows: np.ndarray, best: Tally) -> None:
        """The one place where a success is established."""
        found, fools = self.found, best.margin < best.aim
        fooled, new = rows[fools], take(best, fools)
        found.point[fooled], found.margin[fooled], found.size[fooled] = new.point, new.margin, new.score
        found.prediction[fooled], found.between_levels[fooled] = new.prediction, ~new.holds
        found.success[fooled], found.is_open[fooled] = True, False
        self.place.round[rows[best.won]] = len(self.rounds)
        # Steering was wrong about these, so the search goes on from what the model itself has seen.
        refuted = ~found.success[rows]
        self.place.safety[rows[refuted]] += found.steering_error[rows[refuted]]
        self._attempt(rows[refuted], take(best._replace(margin=np.nan_to_num(best.margin, posinf=0)), refuted))
