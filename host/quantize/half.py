"""To float16, with the inputs and outputs left as they are.

Work on weights is done in float16, and so is whatever follows from such results alone. Sums, powers
and constants that float16 cannot hold stay float32. Each result is also cast back under its old
name, for whoever needs that.
"""

import numpy as np
import onnx
from onnx import TensorProto

from .editor import Editor, is_standard, opset_of

_WEIGHTY = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Gather", "Einsum", "LSTM", "GRU")
_FOLLOWING = (
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Max", "Min", "Clip", "Where", "Identity"),
    *("Relu", "LeakyRelu", "PRelu", "Sigmoid", "Tanh", "Erf", "Gelu", "HardSigmoid", "HardSwish"),
    *("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Concat", "Split", "Slice"),
    *("Expand", "Pad", "Shape", "MaxPool", "AveragePool", "GlobalAveragePool", "Softmax"),
)
_SMALLEST, _LARGEST = 2.0**-14, 65504


def to_float16(editor: Editor) -> None:
    halves: dict[str, str] = {}
    computed: set[str] = set()  # in float16

    def half(name: str) -> str:
        if name not in halves:
            weight, stem = editor.weight(name), f"{name}_float16"
            if weight is None:
                halves[name] = editor.add("Cast", [name], editor.name(stem), to=TensorProto.FLOAT16)
            else:
                halves[name] = editor.constant(stem, weight.astype(np.float16))
                editor.changed += 1
        return halves[name]

    for node in editor.old:
        inputs, outputs = _floating(editor, node)
        weights = {x: editor.weight(node.input[x]) for x in inputs}
        fed = [node.input[x] in computed for x, weight in weights.items() if weight is None]
        wanted = any(fed) and all(fed)
        if node.op_type in _WEIGHTY:
            wanted = any(fed) or any(x is not None and x.ndim > 1 for x in weights.values())
        if not (wanted and all(x is None or _fits(x) for x in weights.values())):
            editor.copy(node)
            continue
        names = {place: half(node.input[place]) for place in inputs}
        changed = editor.copy(node)
        for place, name in names.items():
            changed.input[place] = name
        for place in outputs:
            name = node.output[place]
            changed.output[place] = halves[name] = editor.name(f"{name}_float16")
            editor.add("Cast", [halves[name]], name, to=TensorProto.FLOAT)
            computed.add(name)


def _fits(weight: np.typing.NDArray[np.float32]) -> bool:
    largest = abs(weight[np.isfinite(weight)]).max(initial=0)
    return bool(largest == 0 or _SMALLEST <= largest <= _LARGEST)


def _floating(editor: Editor, node: onnx.NodeProto) -> tuple[list[int], list[int]]:
    """The places of the inputs and outputs that share the operator's main type."""
    if not is_standard(node, *_WEIGHTY, *_FOLLOWING):
        return [], []
    schema = onnx.defs.get_schema(node.op_type, opset_of(editor.model))
    inputs, outputs = (
        [i for i, x in enumerate(names) if x and formal[min(i, len(formal) - 1)].type_str == "T"]
        for names, formal in ((node.input, schema.inputs), (node.output, schema.outputs))
    )
    return inputs, outputs
