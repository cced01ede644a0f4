"""Results are stored in Deflated Explicit VR Little Endian, which any DICOM library reads as it is.

The data set's bytes are not parsed, so inflating gives back the very file that was encoded.
"""

import struct
import zlib

lazy import imagecodecs

_PLAIN, _DEFLATED = (
    struct.pack("<HH2sH", 2, 0x10, b"UI", len(uid)) + uid
    for uid in (b"1.2.840.10008.1.2.1\0", b"1.2.840.10008.1.2.1.99")
)
_LENGTH = slice(140, 144)  # of the file meta information, after the preamble, "DICM" and that element's own header
_LEVEL = 1  # a result waits for this


def deflated(file: bytes) -> bytes:
    header, data_set = _parts(file)
    if _PLAIN not in header:
        return file
    packed = bytes(imagecodecs.deflate_encode(data_set, _LEVEL, raw=True))
    return _relabelled(header, _PLAIN, _DEFLATED) + packed + bytes(len(packed) % 2)


def inflated(file: bytes) -> bytes:
    """A file that is not deflated stays as it is."""
    header, data_set = _parts(file)
    if _DEFLATED not in header:
        return file
    return _relabelled(header, _DEFLATED, _PLAIN) + zlib.decompress(data_set, -zlib.MAX_WBITS)


def _parts(file: bytes) -> tuple[bytes, bytes]:
    end = _LENGTH.stop + int.from_bytes(file[_LENGTH], "little")
    return file[:end], file[end:]


def _relabelled(header: bytes, old: bytes, new: bytes) -> bytes:
    meta = header[_LENGTH.stop :].replace(old, new)
    return header[: _LENGTH.start] + struct.pack("<L", len(meta)) + meta
