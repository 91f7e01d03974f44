"""The kernels. Each file has one kernel's parameters, operand layout, variants and cost.

`core` has what they are written in, `codegen` turns a step into WGSL, and `catalog` lists them.
"""
