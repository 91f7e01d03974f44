// The types of what the npm package uses of browser.js.

export class Offline extends Error {}
export function request(url: string, init: RequestInit): Promise<Response>;
export function sha256(data: BufferSource): Promise<string>;
export function contentHash(blob: Blob): Promise<string>;
export function currentVersion(url: string): Promise<string>;
