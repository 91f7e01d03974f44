// pyweb, MIT licence. Built from web/src/lite.ts by `npm run build:export`.
/** The base of all errors. Each subclass mirrors the Python exception of its name. */
export declare class PywebError extends Error {
    name: string;
}
/** The model cannot be fetched or read, or contradicts itself. */
export declare class ModelError extends PywebError {
    name: string;
}
/** An argument or a tensor does not suit the model. The session stays usable. */
export declare class InputError extends PywebError {
    name: string;
}
/** The model uses an operator, attribute or type that pyweb lacks. */
export declare class UnsupportedError extends PywebError {
    name: string;
}
/** A tensor is larger than the device allows, or the device has no memory left. */
export declare class OutOfMemoryError extends PywebError {
    name: string;
}
/** There is no WebGPU adapter, or the device refused a command. */
export declare class DeviceError extends PywebError {
    name: string;
}
/** The device was reset or removed while in use. */
export declare class DeviceLostError extends DeviceError {
    name: string;
}
/** The array that holds each numeric type. float16 is held as its bits. */
interface Arrays {
    float16: Uint16Array;
    float32: Float32Array;
    float64: Float64Array;
    bool: Uint8Array;
    int8: Int8Array;
    int16: Int16Array;
    int32: Int32Array;
    int64: BigInt64Array;
    uint8: Uint8Array;
    uint16: Uint16Array;
    uint32: Uint32Array;
    uint64: BigUint64Array;
}
export type Numeric = keyof Arrays;
export type TensorType = Numeric | "string";
export type TensorData<T extends TensorType = TensorType> = T extends Numeric ? Arrays[T] : string[];
type Values = ArrayBufferView | readonly (number | bigint | boolean | string)[];
export declare class Tensor<T extends TensorType = TensorType> {
    #private;
    readonly type: T;
    readonly dims: readonly number[];
    constructor(type: T, data: Values, dims?: readonly number[]);
    constructor(data: Values, dims?: readonly number[]);
    /** Wraps the app's own GPUBuffer, for a session that was given its device. */
    static fromGpuBuffer<T extends Numeric = "float32">(buffer: object, { dataType, dims }: {
        dataType?: T;
        dims: readonly number[];
    }): Tensor<T>;
    get location(): "cpu" | "gpu-buffer" | "none";
    get size(): number;
    get data(): TensorData<T>;
    /** The tensor's GPUBuffer. It lives until `dispose`, and may be longer than the tensor. */
    get gpuBuffer(): object;
    /** Reads an output back from the GPU. With `release`, it is then a tensor on the CPU. */
    getData(release?: boolean): Promise<TensorData<T>>;
    reshape(dims: readonly number[]): Tensor<T>;
    /** Frees an output's GPU memory now, and not when the tensor is collected. */
    dispose(): void;
}
/** A URL, "hf:owner/repository/file", or the file itself. */
export type ModelFile = string | URL | Blob | ArrayBuffer | Uint8Array;
export type DataLocation = "cpu" | "gpu-buffer";
/** An export has no use for those that are marked "ONNX", as it has been compiled already. */
export interface SessionOptions {
    /** ["webgpu"] fails without an adapter; "wasm" or "cpu" is NumPy. The default tries both. */
    executionProviders?: readonly (string | {
        name: string;
        device?: object;
    })[];
    /** The app's own GPUDevice. */
    device?: object;
    onProgress?: (url: string, loaded: number, total: number | undefined) => void;
    /** Cancels `create`. */
    signal?: AbortSignal;
    /** Whether the browser's cache keeps plans and packed weights. The default is true. */
    cache?: boolean;
    /**
     * Where outputs stay: one place for all, or a place for each name.
     * An output on the GPU can be fed to any session of the same device.
     */
    preferredOutputLocation?: DataLocation | Readonly<Record<string, DataLocation>>;
    /** ONNX: files that the model names. Without an entry, one is looked for beside its URL. */
    externalData?: readonly (string | {
        path: string;
        data: ModelFile;
    })[];
    /** ONNX: the URL of a file that `pyweb tune` wrote. */
    tuning?: string | URL;
    /** ONNX: computes a float16 model in float32, so that it cannot overflow. */
    float32Activations?: boolean;
    /** ONNX: lets products of float16 be multiplied and summed in it, 32 terms at a time. */
    fastFloat16?: boolean;
    /** ONNX: sizes for dynamic axes, by their names. */
    freeDimensionOverrides?: Readonly<Record<string, number>>;
    /** ONNX: "disabled" leaves the nodes as the model spells them. */
    graphOptimizationLevel?: "disabled" | "basic" | "extended" | "layout" | "all";
}
export interface RunOptions {
    /** Ends the run with the signal's reason, before its next plan or the next turn of a loop. */
    signal?: AbortSignal;
    /** Does the same with a `PywebError`, as soon as it is true. */
    terminate?: boolean;
}
export interface GenerateOptions {
    /** The most tokens to generate. The default is 256. */
    maxTokens?: number;
    /** The stream ends before any of these tokens. */
    stop?: readonly number[];
    /** The default, 0, takes the likeliest token. */
    temperature?: number;
    topK?: number;
    topP?: number;
    seed?: number;
    /** The most tokens that the model takes, if it has no table of positions to tell it. */
    context?: number;
    /** Ends the stream after the token that is being computed. So does leaving the loop. */
    signal?: AbortSignal;
}
/** A sequence is an array of tensors, and an optional without a value is null. */
export type Inputs = Readonly<Record<string, Tensor | readonly Tensor[] | null>>;
export type Outputs = Record<string, Tensor>;
/** The outputs to compute. A tensor in place of null is filled, and returned. */
export type Fetches = readonly string[] | Readonly<Record<string, unknown>>;
export interface ValueMetadata {
    name: string;
    /** Is false for a sequence, whose `type` is then that of its items, and for a map. */
    isTensor: boolean;
    type: TensorType;
    /** A dynamic axis is its name, or "" if it has none. */
    shape: readonly (number | string)[];
}
/** What a session has done so far, and the GPU memory that it holds. */
export interface Stats {
    programsCompiled: number;
    dispatches: number;
    readbacks: number;
    gpuBytes: number;
}
export declare class Session<I = Inputs, O = Outputs> {
    #private;
    readonly inputMetadata: readonly ValueMetadata[];
    readonly outputMetadata: readonly ValueMetadata[];
    get inputNames(): string[];
    get outputNames(): string[];
    /** The adapter that the session runs on, unless that is NumPy. */
    get adapter(): {
        name: string;
        isSoftware: boolean;
    } | undefined;
    get stats(): Stats;
    /** Returns the outputs that `fetches` names, or all. Runs that overlap are queued. */
    run(feeds: I, options?: RunOptions): Promise<O>;
    run(feeds: I, fetches?: Fetches, options?: RunOptions): Promise<O>;
    /**
     * Compiles and uploads for inputs of these shapes, by running the model on zeros. It stops where
     * data would decide what follows. An input whose shape is static needs no entry.
     */
    warmup(shapes?: Readonly<Record<string, readonly number[]>>): Promise<void>;
    /** Yields the ids of the tokens with which a language model continues a prompt of ids. */
    generate(prompt: Iterable<number | bigint>, options?: GenerateOptions): AsyncGenerator<number, void>;
    /** Frees the GPU memory, once the runs that are queued have finished. */
    release(): Promise<void>;
}
export declare class InferenceSession<I = Inputs, O = Outputs> extends Session<I, O> {
    /** Opens the `model.json` of an export, and uploads its weights. */
    static create<I = Inputs, O = Outputs>(model: string | URL, options?: SessionOptions): Promise<InferenceSession<I, O>>;
}
export {};
