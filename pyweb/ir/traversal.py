"""Walks over graphs of tensors, and builds changed copies of them."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from pyweb.ir import primitives as p
from pyweb.ir.tensor import Tensor, set_origin

# Takes a tensor whose inputs are already rewritten. Returns its replacement, or None to keep it.
Rule = Callable[[Tensor], Tensor | None]


def is_constant(tensor: Tensor) -> bool:
    return tensor.is_constant


def walk(
    roots: Iterable[Tensor],
    stop: Callable[[Tensor], bool] | None = None,
    skip: Container[Tensor] = (),
) -> list[Tensor]:
    """Returns every tensor under the roots once, inputs first.

    A tensor for which `stop` holds is listed, but its inputs are not followed. One in `skip` is
    left out too.
    """
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        tensor, ready = stack.pop()
        if ready:
            order.append(tensor)
        elif tensor not in seen and tensor not in skip:
            seen.add(tensor)
            stack.append((tensor, True))
            if stop is None or not stop(tensor):
                stack.extend((x, False) for x in reversed(tensor.inputs))
    return order


def with_inputs(tensor: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """Returns the tensor with new inputs of the same shapes, or itself if they are unchanged."""
    if tuple(inputs) == tensor.inputs:
        return tensor
    return Tensor(tensor.op, inputs, tensor.shape, tensor.dtype, origin=tensor.origin)


def standing_for(tensor: Tensor, replacement: Tensor) -> Tensor:
    """Returns `replacement` reshaped to the tensor's shape, and with the tensor's origin."""
    return Tensor(p.Reshape(), [replacement], tensor.shape, tensor.dtype, origin=tensor.origin)


def replace(roots: Sequence[Tensor], replacements: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Returns the roots with tensors replaced by others of the same shape.

    A replacement may be built from the old graph: its inputs are replaced too. It must not read the
    tensor that it replaces.
    """
    done: dict[Tensor, Tensor] = {}
    stack = list(roots) if replacements else []
    while stack:
        tensor = stack[-1]
        if tensor in replacements:
            needed: Sequence[Tensor] = [replacements[tensor]]
        else:
            needed = () if tensor.is_constant else tensor.inputs
        if waiting := [x for x in needed if x not in done]:
            stack += waiting
            continue
        if tensor in replacements:
            done[tensor] = done[replacements[tensor]]
        elif tensor not in done:
            done[tensor] = with_inputs(tensor, [done[x] for x in needed]) if needed else tensor
        stack.pop()
    return [done.get(root, root) for root in roots]


def rewrite(roots: Sequence[Tensor], rule: Rule) -> list[Tensor]:
    """Returns the roots with a rule applied from the inputs up, and again to all that it builds.

    What the rule builds takes the origin of the tensor that it replaces. Constants are left alone.
    """
    done: dict[Tensor, Tensor] = {}

    def visit(tensors: Sequence[Tensor]) -> list[Tensor]:
        for old in walk(tensors, stop=is_constant, skip=done):
            new = old
            if not old.is_constant:
                new = with_inputs(old, [done[x] for x in old.inputs])
                with set_origin(new.origin):
                    replacement = rule(new)
                if replacement is not None:
                    new = standing_for(new, *visit([replacement]))
            done[old] = done[new] = new
        return [done[x] for x in tensors]

    return visit(roots)
