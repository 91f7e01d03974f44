"""One function for each ONNX operator, written in primitives.

Every file under this folder is imported here, which registers its operators.
"""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, prefix=f"{__name__}."):
    importlib.import_module(_module.name)
