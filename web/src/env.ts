/** The content of each file of the runtime folder, by its name. */
export type RuntimeFiles = Record<string, Blob | ArrayBuffer | Uint8Array>;

export const env: {
  /**
   * The URL at which the app serves this package's `runtime` folder, or that folder's files.
   * Set it before the first session is created.
   */
  runtime?: string | URL | RuntimeFiles;
} = {};
