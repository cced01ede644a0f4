"""The two small headers that every received image needs. pydicom would take longer over them than the disk's sync."""

import struct

from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID

_C_STORE_RESPONSE, _NO_DATA_SET = 0x8001, 0x0101
_P_DATA, _LAST_OF_COMMAND = 4, 3


def file_header(sop_class: str, instance: str, syntax: str) -> bytes:
    """The preamble and the File Meta Information of PS3.10."""
    uids = {0x02: sop_class, 0x03: instance, 0x10: syntax, 0x12: PYNETDICOM_IMPLEMENTATION_UID}
    group = struct.pack("<HH4sL2s", 2, 1, b"OB", 2, b"\0\1")
    for element, value in uids.items():
        group += struct.pack("<HH2sH", 2, element, b"UI", len(padded := _even(value))) + padded
    return bytes(128) + b"DICM" + struct.pack("<HH2sHL", 2, 0, b"UL", 4, len(group)) + group


def store_response(context_id: int, message_id: int, sop_class: str, instance: str, status: int, comment: str) -> bytes:
    """The whole PDU that answers a C-STORE, as in PS3.7 and PS3.8."""
    numbers = {0x100: _C_STORE_RESPONSE, 0x120: message_id, 0x800: _NO_DATA_SET, 0x900: status}
    values = {element: struct.pack("<H", number) for element, number in numbers.items()}
    values |= {0x002: _even(sop_class), 0x902: _even(comment, b" "), 0x1000: _even(instance)}
    group = b"".join(struct.pack("<HHL", 0, at, len(value)) + value for at, value in sorted(values.items()) if value)
    command = struct.pack("<HHLL", 0, 0, 4, len(group)) + group
    return struct.pack(">BxLLBB", _P_DATA, len(command) + 6, len(command) + 2, context_id, _LAST_OF_COMMAND) + command


def _even(value: str, padding: bytes = b"\0") -> bytes:
    return value.encode("latin-1") + padding * (len(value) % 2)
