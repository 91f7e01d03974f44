// pyweb, MIT licence. Built from web/src/lite.ts by `npm run build:export`.
/** Each file of the runtime folder by its name: its content, or its URL. */
export type RuntimeFiles = Record<string, Blob | ArrayBuffer | Uint8Array | string>;
/** One dispatch of a profiled run. Times are in nanoseconds, from the first that was profiled. */
export interface KernelTime {
    version: 1;
    kernelId: number;
    /** The types of the model's nodes that it fuses, and the name of the last. An export has none. */
    kernelType: string;
    kernelName: string;
    programName: string;
    startTime: number;
    endTime: number;
    /** These are always empty. */
    inputsMetadata: readonly {
        dims: readonly number[];
        dataType: string;
    }[];
    outputsMetadata: readonly {
        dims: readonly number[];
        dataType: string;
    }[];
}
export interface WebGpuFlags {
    /** These three choose the adapter, if they are set before the first session is created. */
    powerPreference?: "low-power" | "high-performance";
    forceFallbackAdapter?: boolean;
    adapter?: object;
    /** The GPUDevice of all sessions that are given none. */
    get device(): Promise<any>;
    set device(own: object);
    /** With the mode "default", every dispatch is timed, and passed to `ondata` or logged. */
    profiling: {
        mode?: "off" | "default";
        ondata?: (time: KernelTime) => void;
    };
    profilingMode?: "off" | "default";
    /** Has no effect. */
    validateInputContent?: boolean;
}
export interface Env {
    /** The URL of this package's `runtime` folder, or its files. With a bundler, leave it out. */
    runtime?: string | URL | RuntimeFiles;
    /** Whether float16 data is a Float16Array. By default it is a Uint16Array of bits. */
    float16Array?: boolean;
    /** Whether a session that asks for "wasm" or "cpu" gets WebGPU all the same, if there is any. */
    preferWebGpu?: boolean;
    /** "error" and "fatal" silence warnings. */
    logLevel?: "verbose" | "info" | "warning" | "error" | "fatal";
    readonly webgpu: WebGpuFlags;
    /** `common` is the version of onnxruntime-common whose names these are. */
    readonly versions: {
        readonly common: string;
        readonly web?: string;
    };
    /** The rest has no effect. */
    readonly wasm: Record<string, any>;
    readonly webgl: Record<string, any>;
    debug?: boolean;
    trace?: boolean;
}
export declare const env: Env;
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
export type ImageFormat = "RGB" | "RGBA" | "BGR" | "RBG";
export interface ImageOptions {
    /** The default is "NCHW". */
    tensorLayout?: "NCHW" | "NHWC";
    /** An element is (byte + bias) / mean, by default byte / 255. An array has one for each of RGBA. */
    norm?: {
        bias?: number | readonly number[];
        mean?: number | readonly number[];
    };
}
export interface FromImageOptions extends ImageOptions {
    /** The tensor's channels. The default is "RGB". */
    tensorFormat?: ImageFormat;
    /** The default is "float32". With "uint8", `norm.mean` is 1 by default. */
    dataType?: "float32" | "uint8";
    resizedWidth?: number;
    resizedHeight?: number;
    /** These have no effect. */
    width?: number;
    height?: number;
}
export interface ToImageOptions extends ImageOptions {
    /** The tensor's channels. The default is "RGB", or "RGBA" for four. A single one is grey. */
    format?: ImageFormat;
}
/** The array that holds each numeric type. float16 is its bits, but see `env.float16Array`. */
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
/** The names under which onnxruntime-web has these types. */
export declare namespace Tensor {
    type Type = TensorType;
    type DataType = TensorData;
    type DataTypeMap = Arrays & {
        string: string[];
    };
    type DataLocation = Tensor["location"];
}
export declare class Tensor<T extends TensorType = TensorType> {
    #private;
    readonly type: T;
    readonly dims: readonly number[];
    constructor(type: T, data: Values, dims?: readonly number[]);
    constructor(data: Values, dims?: readonly number[]);
    /** Wraps the app's own GPUBuffer. Its `download` and `dispose` serve the tensor's methods. */
    static fromGpuBuffer<T extends Numeric = "float32">(buffer: object, options: {
        dataType?: T;
        dims: readonly number[];
        download?(): Promise<ArrayBufferView>;
        dispose?(): void;
    }): Tensor<T>;
    /** Reads a URL, or anything that `createImageBitmap` takes. */
    static fromImage<T extends "float32" | "uint8" = "float32">(image: ImageBitmapSource | string, options?: FromImageOptions & {
        dataType?: T;
    }): Promise<Tensor<T>>;
    /** Does what the constructor does. */
    static fromPinnedBuffer<T extends Numeric>(type: T, data: Values, dims?: readonly number[]): Tensor<T>;
    static fromTexture(..._unused: unknown[]): never;
    static fromMLTensor(..._unused: unknown[]): never;
    get location(): "cpu" | "gpu-buffer" | "none";
    get size(): number;
    get data(): TensorData<T>;
    /** The tensor's GPUBuffer. It lives until `dispose`, and may be longer than the tensor. */
    get gpuBuffer(): object;
    get texture(): never;
    get mlTensor(): never;
    /** Reads the data back from the GPU. With `release`, it is then a tensor on the CPU. */
    getData(release?: boolean): Promise<TensorData<T>>;
    toImageData(options?: ToImageOptions): ImageData;
    /** Returns the image as a PNG. */
    toDataURL(options?: ToImageOptions): string;
    reshape(dims: readonly number[]): Tensor<T>;
    /** Frees an output's GPU memory now, and not when the tensor is collected. */
    dispose(): void;
}
/** A URL, "hf:owner/repository/file", or the file itself. */
export type ModelFile = string | URL | Blob | ArrayBuffer | Uint8Array;
export type DataLocation = "cpu" | "cpu-pinned" | "gpu-buffer";
export type Provider = string | {
    name: string;
    device?: object;
    [other: string]: unknown;
};
/** An export has no use for those that are marked "ONNX", as it has been compiled already. */
export interface SessionOptions {
    /** ["webgpu"] fails without an adapter; "wasm" or "cpu" is the CPU. The default tries both. */
    executionProviders?: readonly Provider[];
    /** The app's own GPUDevice. */
    device?: object;
    onProgress?: (url: string, loaded: number, total: number | undefined) => void;
    /** Cancels `create`. */
    signal?: AbortSignal;
    /** Whether the browser's cache keeps the model and its plans. The default is true. */
    cache?: boolean;
    /**
     * Where outputs stay: one place for all, or a place for each name.
     * An output on the GPU can be fed to any session of the same device.
     */
    preferredOutputLocation?: DataLocation | Readonly<Record<string, DataLocation>>;
    /** Files that the model names. Without an entry, one is looked for beside its URL. */
    externalData?: readonly (string | {
        path: string;
        data: ModelFile;
    })[];
    /** ONNX: the URL of a file that `pyweb tune` wrote. */
    tuning?: string | URL;
    /** ONNX: `false` stores a float16 model's activations in float16, where they may overflow. */
    float32Activations?: boolean;
    /** ONNX: lets products of float16 be multiplied and summed in it, 32 terms at a time. */
    fastFloat16?: boolean;
    /** Safetensors and GGUF: rounds float matrices to this many bits while they load. */
    quantize?: 4 | 8;
    /** ONNX: sizes for dynamic axes, by their names. */
    freeDimensionOverrides?: Readonly<Record<string, number>>;
    /** ONNX: "disabled" leaves the nodes as the model spells them. */
    graphOptimizationLevel?: "disabled" | "basic" | "extended" | "layout" | "all";
    /** Starts profiling at once. */
    enableProfiling?: boolean;
    /** The rest has no effect. */
    enableCpuMemArena?: boolean;
    enableGraphCapture?: boolean;
    enableMemPattern?: boolean;
    executionMode?: "sequential" | "parallel";
    extra?: Record<string, unknown>;
    interOpNumThreads?: number;
    intraOpNumThreads?: number;
    logId?: string;
    logSeverityLevel?: number;
    logVerbosityLevel?: number;
    optimizedModelFilePath?: string;
    profileFilePrefix?: string;
}
export interface RunOptions {
    /** Ends the run with the signal's reason, before its next plan or loop iteration. */
    signal?: AbortSignal;
    /** Does the same with a `PywebError`, as soon as it is true. */
    terminate?: boolean;
    /** The rest has no effect. */
    extra?: Record<string, unknown>;
    logSeverityLevel?: number;
    logVerbosityLevel?: number;
    tag?: string;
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
    /** Above 1, it makes the tokens of the prompt and of the answer less likely. */
    repetitionPenalty?: number;
    /** May change the logits, or return others, before each choice. */
    processLogits?: (tokens: number[], logits: Float32Array) => Float32Array | void;
    /** The most tokens that the model takes, if it has no table of positions to tell it. */
    context?: number;
    /** Ends the stream after the token that is being computed. So does leaving the loop. */
    signal?: AbortSignal;
    /** Keeps the cache for the next call. */
    conversation?: Conversation;
    /** ONNX: further inputs of the decoder, and those of the encoder. */
    feeds?: Inputs;
    /** ONNX: the model that computes `encoder_hidden_states`. */
    encoder?: Session;
    /** ONNX: the second half of a split decoder. */
    withPast?: Session;
    /** ONNX: the model that turns tokens into `inputs_embeds`. */
    embedder?: Session;
}
export type FinishReason = "stop" | "maxTokens" | "context" | "cancelled" | "error";
/** A stream of token ids. The GPU works at most one token ahead of its reader. */
export interface Generation extends AsyncGenerator<number, void> {
    /** Why it has ended, once it has. */
    finishReason?: FinishReason;
    /** How many tokens of the prompt came from a conversation's cache. */
    cachedTokens: number;
}
/** A stream of pairs: the number of a prompt, and its next token. */
export interface BatchGeneration extends AsyncGenerator<[number, number], void> {
    finishReasons: (FinishReason | undefined)[];
}
/**
 * Keeps the cache from one call of `generate` to the next. A call then reads only those tokens of
 * its prompt from the first that differs from what the model has read. It ends the stream before.
 */
export declare class Conversation {
    /** Frees the cache now, and not when the conversation is collected. */
    clear(): Promise<void>;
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
    /** What runs the model: pyweb on WebGPU or NumPy, or onnxruntime-web on WebAssembly or WebNN. */
    get provider(): "webgpu" | "numpy" | "wasm" | "webnn";
    /** The adapter that the session runs on, if its provider is "webgpu". */
    get adapter(): {
        name: string;
        isSoftware: boolean;
    } | undefined;
    /** Whether this is the browser's stored copy of the model, because its server is unreachable. */
    get isOfflineCopy(): boolean;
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
    generate(prompt: Iterable<number | bigint>, options?: GenerateOptions): Generation;
    /** Continues several prompts in turn, each as `generate` would. `feeds` has an item for each. */
    generateBatch(prompts: readonly Iterable<number | bigint>[], options?: Omit<GenerateOptions, "feeds" | "conversation"> & {
        feeds?: readonly Inputs[];
    }): BatchGeneration;
    /** Times each dispatch from now on, which slows runs down. */
    startProfiling(): void;
    /** Returns the dispatches of the runs that have ended since `startProfiling`. */
    endProfiling(): KernelTime[];
    /** Frees the GPU memory, once the runs that are queued have finished. */
    release(): Promise<void>;
}
export declare class InferenceSession<I = Inputs, O = Outputs> extends Session<I, O> {
    /** Opens the `model.json` of an export, and uploads its weights. */
    static create<I = Inputs, O = Outputs>(model: string | URL, options?: SessionOptions): Promise<InferenceSession<I, O>>;
}
export {};
