"""Image decoding, on the host: by Pillow on the desktop, and by the browser in the browser."""

import io
from collections.abc import Awaitable

import numpy as np

from pyweb._waiting import IN_BROWSER, promised
from pyweb.errors import InputError
from pyweb.frontend.onnx.ops.context import on_host
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.ops import reduce
from pyweb.ir.tensor import Tensor, constant

_LUMA = np.array([19595, 38470, 7471], np.uint32)  # ITU-R 601, in 65,536ths


def _decode_with_pillow(data: Array) -> list[Array]:
    from PIL import Image

    return [np.array(Image.open(io.BytesIO(data.tobytes())).convert("RGB"))]


async def _decode_in_browser(data: Array) -> list[Array]:
    import js
    from pyodide.ffi import JsException, to_js

    exact = to_js({"colorSpaceConversion": "none"}, dict_converter=js.Object.fromEntries)
    try:
        image = await promised(js.createImageBitmap, js.Blob.new(to_js([data.tobytes()])), exact)
    except JsException:
        raise InputError("this browser cannot decode the image") from None
    canvas = js.OffscreenCanvas.new(image.width, image.height).getContext("2d")
    canvas.drawImage(image, 0, 0)
    pixels = canvas.getImageData(0, 0, image.width, image.height).data.to_bytes()
    return [np.frombuffer(pixels, np.uint8).reshape(image.height, image.width, 4)[..., :3].copy()]


def _decode(data: Array) -> list[Array] | Awaitable[list[Array]]:
    return _decode_in_browser(data) if IN_BROWSER else _decode_with_pillow(data)


@op("ImageDecoder", on_host="the host decodes images")
def image_decoder(x: Tensor, *, pixel_format: str = "RGB") -> Tensor:
    one_of("pixel_format", pixel_format, "RGB", "BGR", "Grayscale")
    (rgb,) = on_host(_decode, x)
    if pixel_format == "Grayscale":
        luma = reduce("add", rgb.cast(dtypes.UINT32) * constant(_LUMA), [2])
        return ((luma + 2**15) / 2**16).cast(dtypes.UINT8)
    return rgb.flip(2) if pixel_format == "BGR" else rgb
