"""A model's passes as CUDA graphs. With a small batch, launching a pass takes several times as long as running it."""

import functools
import gc
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

Loss = Callable[[Tensor], Tensor]
Pass = Callable[..., Tensor]
"""From images, and any further tensors, to logits."""
CALLS_BEFORE_RECORDING = 3
"""Recording costs about as much as this many passes."""
_recording = threading.Lock()


def has_hooks(module: nn.Module) -> bool:
    """Whether the user has asked for Python to run in every pass, or has compiled the model already."""
    names = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    everywhere = any(getattr(nn.modules.module, f"_global{name}") for name in names)
    own = (*names, "_orig_mod", "_compiled_call_impl")
    return everywhere or any(getattr(part, name, None) for part in module.modules() for name in own)


class HostWork(TorchDispatchMode):
    """Watches for what a graph cannot repeat: reading values, leaving the device, drawing, and foreign operators."""

    TAGS = frozenset(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.nondeterministic_seeded}
    )

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.seen = device, False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, Tensor)]
        self.seen |= func.namespace != "aten" or "lift_fresh" in func.__name__ or not self.TAGS.isdisjoint(func.tags)
        self.seen |= any(tensor.device != self.device or tensor.layout != torch.strided for tensor in tensors)
        return result


class Recording:
    """One pass at one batch size. The loss changes from call to call, so it runs between two graphs."""

    def __init__(self, function: Pass, like: Sequence[Tensor], with_gradient: bool, pool: Any) -> None:
        self.inputs = [torch.zeros_like(values) for values in like]
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        images = self.inputs[0].detach().requires_grad_(with_gradient)
        with _captured(self.forward, pool, images.device), torch.set_grad_enabled(with_gradient):
            logits = function(images, *self.inputs[1:])
        self.logits, self.logit_slope = logits.detach(), torch.zeros_like(logits)
        if with_gradient:
            with _captured(self.backward, pool, images.device):
                (self.slope,) = torch.autograd.grad(logits, images, self.logit_slope)

    def __call__(self, inputs: Sequence[Tensor], loss: Loss | None) -> tuple[Tensor, ...]:
        """Copies of the outputs, since all of a model's recordings share their memory."""
        for held, values in zip(self.inputs, inputs, strict=True):
            held.copy_(values.detach())
        self.forward.replay()
        logits = self.logits.clone()
        if loss is None:
            return (logits,)
        self.logit_slope.copy_(torch.autograd.grad(loss(logits.requires_grad_()).sum(), logits)[0])
        self.backward.replay()
        return logits.detach(), self.slope.clone()


class Graphs:
    """Records the passes that come often. Once a model turns out to need the host, nothing more is recorded.

    :param agree: Whether two sets of logits are the same but for rounding.
    """

    def __init__(self, module: nn.Module, agree: Callable[[Tensor, Tensor], bool]) -> None:
        self.module, self.agree, self.possible = module, agree, True
        self.recordings: dict[Hashable, Recording] = {}
        self._calls: Counter[Hashable] = Counter()
        self._rehearsed: set[Hashable] = set()
        self._addresses: list[int] = []
        self.refresh()

    def refresh(self) -> None:
        """A graph reads the weights where they lay when it was recorded, and some optimisers move them."""
        addresses = [values.data_ptr() for values in (*self.module.parameters(), *self.module.buffers())]
        if addresses != self._addresses:
            self._addresses, self.recordings, self._calls = addresses, {}, Counter()

    def replay(
        self, kind: Hashable, function: Pass, inputs: Sequence[Tensor], loss: Loss | None = None
    ) -> tuple[Tensor, ...] | None:
        """The logits and, given a loss, its gradient in the images. None if the caller must run the pass itself.

        :param kind: Equal for functions that run the same operations.
        """
        kind = kind, len(inputs), loss is None
        key = kind, len(inputs[0])
        self._calls[key] += 1
        if self.possible and key not in self.recordings and self._calls[key] > CALLS_BEFORE_RECORDING:
            with _recording:
                self.possible = kind in self._rehearsed or _rehearse(function, inputs, loss is not None)
                if self.possible:
                    self._record(kind, key, function, inputs, loss is not None)
        return self.recordings[key](inputs, loss) if key in self.recordings else None

    def _record(self, kind: Hashable, key: Hashable, function: Pass, inputs: Sequence[Tensor], learns: bool) -> None:
        if not self.recordings:
            # Nothing can be freed while recording, not even what an earlier attack's graphs have left.
            torch.cuda.empty_cache()
        pool = (
            next((other.forward.pool() for other in self.recordings.values()), None) or torch.cuda.graph_pool_handle()
        )
        recording = Recording(function, inputs, learns, pool)
        if kind not in self._rehearsed:
            # An extension's kernel may run on a stream of its own, where the graph misses it.
            with torch.no_grad():
                self.possible = self.agree(function(*inputs), recording(inputs, None)[0])
            self._rehearsed.add(kind)
        if self.possible:
            self.recordings[key] = recording


def _rehearse(function: Pass, inputs: Sequence[Tensor], with_gradient: bool) -> bool:
    """Whether a pass can be recorded. A failed recording would leave CUDA unusable, so it is tried without one.

    This also lets cuBLAS and cuDNN set up the stream.
    """
    images, *more = (values[:2].detach().clone() for values in inputs)
    with _on_side_stream(images.device), torch.set_grad_enabled(with_gradient), HostWork(images.device) as work:
        logits = function(images.requires_grad_(with_gradient), *more)
        if with_gradient and logits.requires_grad:
            torch.autograd.grad(logits.sum(), images)
    return not work.seen and logits.requires_grad == with_gradient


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
