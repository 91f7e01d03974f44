"""Tells which GPUs multiply four int8 in one instruction.

WebGPU does not report this. Elsewhere a driver emulates `dot4I8Packed`, at twice the cost of
floats. The lists here name those GPUs: Apple's, old ones, and any on Direct3D through FXC.
"""

import re

_AMD = 0x1002
_AMD_WITHOUT = (
    range(0x1304, 0x1320),  # Kaveri
    (0x15D8, 0x15DD, 0x15E7, 0x1636, 0x1638, 0x164C),  # Vega in Ryzen processors
    range(0x6600, 0x7320),  # GCN cards, and Navi 10
    range(0x9830, 0x9900),  # Kabini to Stoney Ridge
)
_NAMED_WITHOUT = re.compile(
    r"apple|metal|D3D12"
    r"|\b(gcn-\d|rdna-1|gen-([789]|11)|kepler|maxwell)\b"  # architectures; browser.js has them too
    r"|\bHD Graphics|UHD Graphics P?6|Iris\S* (Plus|Pro|Graphics)"
    r"|GeForce GTX? [679]\d\d",
    re.IGNORECASE,
)


def has_dot4(description: str, *, vendor_id: int = 0, device_id: int = 0) -> bool:
    """Returns whether a GPU has the instruction, from its name and backend, and its PCI numbers."""
    if vendor_id == _AMD and any(device_id in ids for ids in _AMD_WITHOUT):
        return False
    return not _NAMED_WITHOUT.search(description)
