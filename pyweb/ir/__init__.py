"""The intermediate representation: types, symbolic sizes, primitives, `Tensor` and `Function`."""
