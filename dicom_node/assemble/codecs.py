"""A pydicom plugin over imagecodecs. Unlike the usual ones, its decoders let other threads run."""

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

PLUGIN = "imagecodecs"
CODECS = {
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
    uid.JPEG2000Lossless: "jpeg2k_decode",
    uid.JPEG2000: "jpeg2k_decode",
}


def is_available(syntax: uid.UID) -> bool:
    return syntax in CODECS


def decode(frame: bytes, runner: DecodeRunner) -> bytes:
    pixels = getattr(imagecodecs, CODECS[runner.transfer_syntax])(frame)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return bytes(pixels.tobytes())


for _syntax in CODECS:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, "decode"))
