"""Says why a plan is specialized to a size or a value, for `pyweb explain` and for warnings."""

from collections.abc import Iterable

from pyweb.compiler.interface import describe
from pyweb.ir.dims import Dim, Guard
from pyweb.ir.function import Function
from pyweb.ir.values import OpenItems, tensors_in
from pyweb.plan.schema import Cause


def pins_of(function: Function, guards: Iterable[Guard]) -> tuple[Cause, ...]:
    """Returns the sizes and input values that the function is fixed to, and the node of each."""
    names: dict[int, str] = {}
    for name, value in function.inputs.items():
        names |= {x.input_number: name for x in tensors_in(value) if not x.is_constant}
        if isinstance(value, OpenItems):
            names[value.number] = name

    def name_of(number: int) -> str:
        return repr(names[number]) if names[number].isprintable() else "a computed value"

    nodes: dict[str, int | None] = {}
    for guard in (guard for guard in guards if guard.is_pin):
        for array, is_element, index in (function.symbols[i] for i in _symbols_in(guard.size)):
            what = f"{'element' if is_element else 'axis'} {index} of {name_of(array)}"
            nodes.setdefault(what, guard.origin)
    for number, pinned in function.pinned.items():
        nodes[f"the content of {name_of(number)}"] = pinned.origin
    return tuple(Cause(describe(function.origins, origin), what) for what, origin in nodes.items())


def _symbols_in(size: object) -> list[int]:
    if not isinstance(size, Dim):
        return []
    atoms = [size.scope.atoms[index] for monomial in size.terms for index in monomial]
    direct = [int(atom.a) for atom in atoms if atom.kind == "symbol"]
    return direct + [x for atom in atoms for side in (atom.a, atom.b) for x in _symbols_in(side)]
