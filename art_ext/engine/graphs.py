"""Steps as CUDA graphs. With a small batch, launching a step takes several times as long as running it."""

import functools
import gc
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from art_ext.steppers.state import State

Step = Callable[[State], None]
STEPS_BEFORE_RECORDING = 4
"""Recording costs about as much as this many steps."""
_recording = threading.Lock()


def has_hooks(module: nn.Module) -> bool:
    """Whether the user has asked for Python to run in every pass, or has compiled the model already."""
    names = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    everywhere = any(getattr(nn.modules.module, f"_global{name}") for name in names)
    own = (*names, "_compiled_call_impl")
    return everywhere or any(
        isinstance(part, torch.jit.ScriptModule) or hasattr(part, "_orig_mod") or any(map(vars(part).get, own))
        for part in module.modules()
    )


class HostWork(TorchDispatchMode):
    """Watches for what a graph cannot repeat: reading values, leaving the device, drawing, and foreign operators."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.seen = device, set[str]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # PyTorch tags all indexing as if it were by a mask.
        indices = args[1] if func.__name__.startswith(("index.", "index_put")) else ()
        tensors = [value for value in (*args, *indices, result) if isinstance(value, Tensor)]
        if (
            any(index is not None and index.dtype == torch.bool for index in indices)
            or (not indices and _needs_host(func))
            or any(value.device != self.device or value.layout != torch.strided for value in tensors)
        ):
            self.seen.add(func.__name__)
        return result


@functools.cache
def _needs_host(operator: Any) -> bool:
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    name = operator.__name__
    # Attention is tagged for its dropout, which eval mode switches off.
    tags |= set() if "attention" in name else {torch.Tag.nondeterministic_seeded}
    return operator.namespace != "aten" or name.startswith(("lift_fresh", "_linalg")) or bool(tags & set(operator.tags))


class Recording:
    """One step at one batch size. It works in place on its own copy of the slots, which it lends to the caller."""

    def __init__(self, step: Step, slots: State, pool: Any) -> None:
        self.fields = {name: values.detach().clone() for name, values in vars(slots).items()}
        self._borrower: Callable[[], State | None] = lambda: None
        self.graph, after = torch.cuda.CUDAGraph(), State(**self.fields)
        with _captured(self.graph, pool, slots.x.device):
            step(after)
            changed = [name for name, held in self.fields.items() if getattr(after, name) is not held]
            # A new field may be a view of an old one.
            copies = [getattr(after, name).detach().clone() for name in changed]
            for name, values in zip(changed, copies, strict=True):
                self.fields[name].copy_(values)

    def __call__(self, slots: State) -> None:
        if (other := self._borrower()) is not None and other is not slots:
            vars(other).update({name: values.clone() for name, values in vars(other).items()})
        self._borrower = weakref.ref(slots)
        given = {name: values.detach() for name, values in vars(slots).items() if values is not self.fields[name]}
        held = {values.data_ptr() for values in self.fields.values()} if given else ()
        for name, values in [(name, v.clone() if v.data_ptr() in held else v) for name, v in given.items()]:
            self.fields[name].copy_(values)
        self.graph.replay()
        vars(slots).update(self.fields)


class Graphs:
    """Records the steps that come often, unless they need the host.

    :param module: The model that the steps call.
    :param rounding: How far another batch size may move a margin, as a share of the logits' spread.
    """

    def __init__(self, module: nn.Module, rounding: float) -> None:
        self.module, self.rounding = module, rounding
        self.recordings: dict[Hashable, Recording] = {}
        self.obstacles: dict[Hashable, set[str]] = {}
        """For each kind of step that has been tried, what keeps it from being recorded."""
        self._steps: Counter[Hashable] = Counter()
        self._addresses: list[int] = []
        self.refresh()

    def refresh(self) -> None:
        """A graph reads the weights where they lay when it was recorded, and some optimisers move them."""
        addresses = [values.data_ptr() for values in (*self.module.parameters(), *self.module.buffers())]
        if addresses != self._addresses:
            self._addresses, self.recordings, self._steps = addresses, {}, Counter()

    def take(self, kind: Hashable, step: Step, slots: State) -> None:
        """Take a step, from its recording if there is one.

        :param kind: Equal for steps that run the same operations.
        """
        key = kind, frozenset((name, values.shape, values.dtype) for name, values in vars(slots).items())
        self._steps[key] += 1
        if (
            self._steps[key] == STEPS_BEFORE_RECORDING + 1
            and not self.obstacles.get(kind)
            and _has_room(slots.x.device)
        ):
            with _recording:
                self._record(kind, key, step, slots)
        self.recordings.get(key, step)(slots)

    def _record(self, kind: Hashable, key: Hashable, step: Step, slots: State) -> None:
        rehearsed = None
        if kind not in self.obstacles:
            rehearsed, self.obstacles[kind] = _rehearse(step, slots)
            if self.obstacles[kind]:
                return
        if self.recordings:
            pool = next(iter(self.recordings.values())).graph.pool()
        else:
            torch.cuda.empty_cache()  # What an earlier attack's graphs have left is freed in no other way.
            pool = torch.cuda.graph_pool_handle()
        recording = Recording(step, slots, pool)
        if rehearsed is not None:
            # An extension's kernel may run on a stream of its own, where the graph misses it.
            recording(replayed := _unscored(slots))
            if not same_gaps(rehearsed.gaps, replayed.gaps[:2], self.rounding):
                self.obstacles[kind] = {"another result"}
                return
        self.recordings[key] = recording


def same_gaps(first: Tensor, second: Tensor, rounding: float) -> bool:
    """Whether two steps found the same gaps (N, rivals). A targeted attack has one, which may be near zero."""
    first, second = (gaps.nan_to_num(0.0, 0.0, 0.0) for gaps in (first, second))
    return bool(((first - second).abs() <= 10 * rounding * first.abs().max().clamp(min=1)).all())


def _has_room(device: torch.device) -> bool:
    """A graph takes again the memory that its step has just taken."""
    return torch.cuda.mem_get_info(device)[0] > 2 * torch.cuda.memory_reserved(device)


def _unscored(slots: State) -> State:
    """A copy, whose `gaps` will be those of the next step alone."""
    fresh = {"gaps": torch.full_like(slots.gaps, torch.inf), "active": torch.ones_like(slots.active)}
    return State(**vars(slots) | fresh)


def _rehearse(step: Step, slots: State) -> tuple[State, set[str]]:
    """A step in two slots, and its host work. A failed recording would leave CUDA unusable, so this comes first.

    It also lets cuBLAS and cuDNN set up the stream.
    """
    few = State(**{name: values[:2] for name, values in vars(_unscored(slots)).items()})
    with _on_side_stream(slots.x.device), HostWork(slots.x.device) as work:
        step(few)
    return few, work.seen


@contextmanager
def _captured(graph: torch.cuda.CUDAGraph, pool: Any, device: torch.device) -> Iterator[None]:
    """`torch.cuda.graph` would also wait for the device and empty its cache each time."""
    with _on_side_stream(device), ExitStack() as stack:
        if gc.isenabled():
            gc.disable()  # Collecting an old graph would spoil the recording.
            stack.callback(gc.enable)
        graph.capture_begin(pool, capture_error_mode="thread_local")
        stack.callback(graph.capture_end)
        yield


@contextmanager
def _on_side_stream(device: torch.device) -> Iterator[None]:
    side, main = _side_stream(device), torch.cuda.current_stream(device)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        yield
    main.wait_stream(side)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded, and each new one gets a workspace that is never freed."""
    return torch.cuda.Stream(device)
