"""The types that all kernels share: layouts, fused expressions, steps and tilings."""
