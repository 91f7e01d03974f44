// The types of what the npm package uses of browser.js.

export class Offline extends Error {}
export function request(url: string, init: RequestInit): Promise<Response>;
export function sha256(data: BufferSource): Promise<string>;
export function hasHash(data: BufferSource, hash?: string): Promise<boolean>;
export function contentHash(blob: Blob): Promise<string>;
export function currentVersion(url: string): Promise<string>;

export interface Download {
  blob: Blob;
  mayStore: boolean;
  isStored: boolean;
  isOffline: boolean;
}
export function download(
  url: string,
  report: (loaded: number, total: number) => void,
  options: { usesCache: boolean; first?: Download },
): Promise<Download>;
export function keep(url: string, file: Download): Promise<string>;
export function forget(url: string): Promise<unknown>;
