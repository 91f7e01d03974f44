// The optional peer, which need not be installed to build the package.

declare module "onnxruntime-web/*" {
  export const env: any, Tensor: any, InferenceSession: any;
}
