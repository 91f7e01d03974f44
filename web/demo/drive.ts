// Keeps JupyterLite's kernels quick when the visitor has stored large files.
//
// JupyterLite lists its top folder by reading every stored file whole. Python looks at that folder
// for each import, hundreds of times as a kernel starts. So the listing is remembered.

interface Entry {
  content: Entry[] | null;
}

export interface Contents {
  get(path: string, options?: object): Promise<Entry>;
  fileChanged: { connect(listener: () => void): void };
}

export function rememberTopFolder(contents: Contents): void {
  const get = contents.get.bind(contents);
  let listing: Promise<Entry> | undefined;
  const forget = () => (listing = undefined);

  async function list(): Promise<Entry> {
    const folder = await get("", { content: true });
    return { ...folder, content: folder.content!.map((entry) => ({ ...entry, content: null })) };
  }

  contents.get = async (path, options) => {
    if (path !== "" && path !== "/") return get(path, options);
    (listing ??= list()).catch(forget);
    return structuredClone(await listing);
  };
  const otherTabs = new BroadcastChannel("pyweb-drive");
  otherTabs.onmessage = forget;
  contents.fileChanged.connect(() => {
    forget();
    otherTabs.postMessage("changed");
  });
}
