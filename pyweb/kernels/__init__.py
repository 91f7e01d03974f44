"""The kernels. Each file has one kernel's parameters, operand layout, variants and cost.

`core` has the types that they share, `codegen` turns a step into WGSL, and `catalog` lists them.
"""
