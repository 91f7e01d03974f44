"""The reader's field numbers, beside those of the onnx package."""

import onnx
import pytest

from pyweb.frontend.onnx.reader import schema

NESTED = {
    "TypeProto": [onnx.TypeProto.Tensor, onnx.TypeProto.Map],
    "TensorShapeProto": [onnx.TensorShapeProto.Dimension],
}


def numbers_in(group):
    return {name: number for name, number in vars(group).items() if name.isupper()}


@pytest.mark.parametrize("name", [name for name in vars(schema) if name.endswith("Proto")])
def test_field_numbers(name):
    messages = [getattr(onnx, name), *NESTED.get(name, [])]
    theirs = {x.name.upper(): x.number for message in messages for x in message.DESCRIPTOR.fields}
    assert numbers_in(getattr(schema, name)).items() <= theirs.items()


@pytest.mark.parametrize(
    "theirs", [onnx.AttributeProto.AttributeType, onnx.TensorProto.DataLocation]
)
def test_enumerations(theirs):
    assert numbers_in(getattr(schema, theirs.DESCRIPTOR.name)).items() <= set(theirs.items())
