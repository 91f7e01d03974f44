"""Maps each of pyweb's exceptions to the onnxruntime exceptions that it stands for."""

from pyweb import errors

# "Fail" is any error.
COUNTERPARTS: dict[type[errors.Error], tuple[str, ...]] = {
    errors.Error: ("Fail", "RuntimeException", "EngineError"),
    errors.InputError: ("InvalidArgument",),
    errors.ModelError: ("InvalidGraph", "InvalidProtobuf", "NoModel", "NoSuchFile", "NotFound"),
    errors.UnsupportedError: ("NotImplemented",),
    errors.DeviceError: ("EPFail",),
    errors.DeviceLostError: ("DeviceReset",),
}
