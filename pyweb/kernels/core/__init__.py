"""What kernels are written in: layouts, fused expressions, steps and tilings."""
