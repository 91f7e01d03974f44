/** The base of all errors. Each subclass mirrors the Python exception of its name. */
export class PywebError extends Error {
  override name = "PywebError";
}

/** The model cannot be fetched or read, or contradicts itself. */
export class ModelError extends PywebError {
  override name = "ModelError";
}

/** An argument or a tensor does not suit the model. The session stays usable. */
export class InputError extends PywebError {
  override name = "InputError";
}

/** The model uses an operator, attribute or type that pyweb lacks. */
export class UnsupportedError extends PywebError {
  override name = "UnsupportedError";
}

/** A tensor is larger than the device allows, or the device has no memory left. */
export class OutOfMemoryError extends PywebError {
  override name = "OutOfMemoryError";
}

/** There is no WebGPU adapter, or the device refused a command. */
export class DeviceError extends PywebError {
  override name = "DeviceError";
}

/** The device was reset or removed while in use. */
export class DeviceLostError extends DeviceError {
  override name = "DeviceLostError";
}
