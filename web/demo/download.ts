// Downloads the site's own files, with errors that name them.

import { request } from "../../pyweb/sources/browser.js";

/** Returns what `read` makes of the response for a file. */
export async function download<T>(
  path: string | URL,
  read: (response: Response) => Promise<T>,
  init: RequestInit = {},
): Promise<T> {
  const url = new URL(path, location.href);
  try {
    return await read(await request(url.href, init));
  } catch (error) {
    const name = decodeURIComponent(url.pathname.split("/").at(-1)!);
    throw new Error(`${name} cannot be downloaded: ${(error as Error).message}.`);
  }
}

export const downloadJson = (path: string | URL) => download(path, (response) => response.json());
