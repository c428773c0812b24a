"""Gradient passes as CUDA graphs. With a small batch, launching a pass takes several times as long as running it.

Only steering is ever replayed. What decides a success is not.
"""

import functools
import gc
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from art_ext.estimator.network import Loss, answers_vary

CALLS_BEFORE_RECORDING = 4
"""Recording costs about as much as this many passes."""
_recording = threading.Lock()


def has_hooks(module: nn.Module) -> bool:
    """Whether the user has asked for Python to run in every pass, or has scripted the model."""
    names = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    everywhere = any(getattr(nn.modules.module, f"_global{name}") for name in names)
    return everywhere or any(
        isinstance(part, torch.jit.ScriptModule) or any(map(vars(part).get, names)) for part in module.modules()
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


class Reads(TorchDispatchMode):
    """Watches for the memory that a pass reads without having made it, such as weights and a model's own caches."""

    def __init__(self) -> None:
        super().__init__()
        self.borrowed: dict[int, weakref.ref[Any]] = {}
        self._made: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for storage in _storages((args, kwargs)):
            if storage.data_ptr() not in self._made:
                self.borrowed.setdefault(storage.data_ptr(), weakref.ref(storage))
        result = func(*args, **(kwargs or {}))
        self._made.update(storage.data_ptr() for storage in _storages(result))
        return result


def _storages(values: Any) -> list[Any]:
    return [leaf.untyped_storage() for leaf in tree_leaves(values) if isinstance(leaf, Tensor) and leaf.numel()]


class Recorder(Protocol):
    def has_room(self) -> bool: ...

    def rehearsing(self) -> Any:
        """A context for an ordinary pass that prepares the libraries for recording."""

    def record(self, function: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """What repeats the function's operations on the same memory, and where that leaves the result."""


class CudaRecorder:
    """All of a model's graphs share their memory."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._graphs = device, weakref.WeakSet[torch.cuda.CUDAGraph]()

    def has_room(self) -> bool:
        """A graph takes again the memory that its pass has just taken."""
        return torch.cuda.mem_get_info(self.device)[0] > 2 * torch.cuda.memory_reserved(self.device)

    def rehearsing(self) -> Any:
        return _on_side_stream(self.device)

    def record(self, function: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """`torch.cuda.graph` would also wait for the device and empty its cache each time."""
        graph, other = torch.cuda.CUDAGraph(), next(iter(self._graphs), None)
        if other is None:
            torch.cuda.empty_cache()  # What earlier graphs have left is freed in no other way.
        with _on_side_stream(self.device), ExitStack() as stack:
            if gc.isenabled():
                gc.disable()  # Collecting an old graph would spoil the recording.
                stack.callback(gc.enable)
            pool = torch.cuda.graph_pool_handle() if other is None else other.pool()
            graph.capture_begin(pool, capture_error_mode="thread_local")
            stack.callback(graph.capture_end)
            result = function()
        self._graphs.add(graph)
        return graph.replay, result


def recorder_for(device: torch.device) -> Recorder | None:
    return CudaRecorder(device) if device.type == "cuda" else None


class Recording:
    """One pass at one batch size. The loss changes from call to call, so it runs between two graphs."""

    def __init__(self, recorder: Recorder, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> None:
        # The function holds the constants of the preprocessing.
        self._function, self._inputs = function, [values.detach().clone() for values in inputs]
        images = self._inputs[0].detach().requires_grad_()
        with Reads() as reads:
            self._forward, logits = recorder.record(lambda: function(images, *self._inputs[1:]))
            self._logits, self._logit_slope = logits.detach(), torch.zeros_like(logits)
            self._backward, self._slope = recorder.record(
                lambda: torch.autograd.grad(logits, images, self._logit_slope)[0]
            )
        self._borrowed = list(reads.borrowed.values())

    @property
    def is_alive(self) -> bool:
        """Whether all that it reads is still there."""
        return all(storage() is not None for storage in self._borrowed)

    def __call__(self, inputs: Sequence[Tensor], loss: Loss) -> tuple[Tensor, Tensor]:
        for held, values in zip(self._inputs, inputs, strict=True):
            held.copy_(values.detach())
        self._forward()
        logits = self._logits.clone().requires_grad_()
        self._logit_slope.copy_(torch.autograd.grad(loss(logits).sum(), logits)[0])
        self._backward()
        return logits.detach(), self._slope.clone()


class Replays:
    """Records the passes that come often, unless they need the host.

    :ivar obstacles: What keeps this model from being recorded.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.recorder, self.obstacles = device, recorder_for(device), set[str]()
        self.recordings: dict[tuple[int, int], Recording] = {}
        self._calls: Counter[tuple[int, int]] = Counter()
        self._is_doubted, self._rounding = False, 0.0

    def doubt(self, rounding: float) -> None:
        """Check the next replay against an ordinary pass, since the model's Python may have changed.

        :param rounding: How far the logits may differ, as a share of their spread.
        """
        self._is_doubted, self._rounding = True, rounding

    def gradient(
        self,
        function: Callable[..., Tensor],
        inputs: Sequence[Tensor],
        loss: Loss,
        plain: Callable[[], tuple[Tensor, Tensor]],
    ) -> tuple[Tensor, Tensor]:
        """What `plain` gives: the `function`'s logits, and their loss's gradient in the first input."""
        key = len(inputs), len(inputs[0])
        if key in self.recordings and not self.recordings[key].is_alive:
            del self.recordings[key], self._calls[key]
        if key in self.recordings and not self._is_doubted:
            return self.recordings[key](inputs, loss)
        expected, is_new = plain(), key not in self.recordings
        self._calls[key] += 1
        if is_new and self._calls[key] == CALLS_BEFORE_RECORDING + 1:
            self._record(key, function, inputs)
        # An extension's kernel may run on a stream of its own, where a graph misses it.
        if recording := self.recordings.get(key):
            if not (recording.is_alive and self._agree(expected, recording(inputs, loss))):
                self.recordings, self._calls = {}, Counter()
                self.obstacles |= {"another result"} if is_new else set()
            self._is_doubted &= is_new and len(self.recordings) > 1
        return expected

    def _record(self, key: tuple[int, int], function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> None:
        if self.recorder is None or self.obstacles or not self.recorder.has_room():
            return
        with _recording:
            # A failed recording would leave CUDA unusable, so two images are tried without one.
            images, *more = (values[:2].detach().clone() for values in inputs)
            with self.recorder.rehearsing(), HostWork(self.device) as work:
                if (logits := function(images.requires_grad_(), *more)).requires_grad:
                    (slope,) = torch.autograd.grad(logits.sum(), images, allow_unused=True)
            self.obstacles = work.seen if logits.requires_grad and slope is not None else {"no gradient"}
            if not self.obstacles:
                self.recordings[key] = Recording(self.recorder, function, inputs)

    def _agree(self, expected: tuple[Tensor, Tensor], replayed: tuple[Tensor, Tensor]) -> bool:
        first, second = (slope.nan_to_num(0.0, 0.0, 0.0) for _, slope in (expected, replayed))
        close = bool((first - second).norm() <= 0.1 * first.norm())
        return close and not answers_vary([expected[0], replayed[0]], 4 * self._rounding)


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
