"""What the tests of training share."""

from toys import patterns

from art_ext import ComposedTrainer, Delta, Flow

THREAT = Delta(0.06) >> Flow(0.1)
X, Y = patterns(512)


def trainer(classifier, threat=THREAT, **options):
    return ComposedTrainer(classifier, threat, **{"attack_steps": 3, "verbose": False, **options})


def count_updates(classifier, killed_at=None):
    """A list that grows at each weight update. The update `killed_at` is interrupted."""
    calls = []

    def count(*_):
        calls.append(1)
        if len(calls) == killed_at:
            raise KeyboardInterrupt

    classifier.optimizer.register_step_pre_hook(count)
    return calls
