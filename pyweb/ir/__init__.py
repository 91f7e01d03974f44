"""The intermediate form: types, symbolic sizes, primitives, and the `Tensor` and `Function`."""
