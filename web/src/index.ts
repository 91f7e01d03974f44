export * from "./public.js";
export * as default from "./public.js";
