"""Imports onnx_ir, and leaves sympy until something asks for it.

onnx_ir imports sympy for arithmetic on symbolic sizes, which mltk never does. That takes 0.3 s,
a tenth of a small export, where the rest of onnx_ir takes 0.04 s.
"""

from mltk.core.lazy import deferred

with deferred("sympy", "onnx_ir._symbolic_shapes"):
    import onnx_ir as ir
    from onnx_ir.passes import common as ir_passes

__all__ = ["ir", "ir_passes"]
