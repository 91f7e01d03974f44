// The files that a visitor chooses or drops, by their paths.

import { element } from "./dom.js";

export type Files = Map<string, File>;

/** Calls `use` with what is chosen in a file field, also if that is the same as before. */
export function onChoice(field: HTMLInputElement, use: (files: Files) => void): void {
  field.addEventListener("change", () => {
    const files = [...field.files!];
    field.value = "";
    if (files.length) use(new Map(files.map((x) => [x.webkitRelativePath || x.name, x])));
  });
}

async function filesBelow(entry: FileSystemEntry): Promise<[string, File][]> {
  if (entry.isFile) {
    const file = await new Promise<File>((...settle) =>
      (entry as FileSystemFileEntry).file(...settle),
    );
    return [[entry.fullPath.slice(1), file]];
  }
  const [reader, found] = [(entry as FileSystemDirectoryEntry).createReader(), []] as [
    FileSystemDirectoryReader,
    [string, File][],
  ];
  for (;;) {
    const batch = await new Promise<FileSystemEntry[]>((...settle) =>
      reader.readEntries(...settle),
    );
    if (!batch.length) return found;
    found.push(...(await Promise.all(batch.map(filesBelow))).flat());
  }
}

/** Calls `use` with the files and folders that are dropped on the page, and marks `zone` before. */
export function onDrop(zone: HTMLElement, use: (files: Files) => void): void {
  for (const type of ["dragover", "dragleave", "drop"] as const) {
    document.addEventListener(type, async (event) => {
      event.preventDefault();
      zone.classList.toggle("over", type === "dragover");
      if (type !== "drop") return;
      const found = [...event.dataTransfer!.items].map((item) => {
        const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
        if (entry?.isDirectory) return filesBelow(entry);
        return file ? [[file.name, file] as [string, File]] : [];
      });
      const files = new Map((await Promise.all(found)).flat());
      if (files.size) use(files);
    });
  }
}

export const modelsIn = (files: ReadonlyMap<string, unknown>) =>
  [...files.keys()].filter((path) => /\.onnx$/i.test(path)).sort();

/** Lists some models in a `select`, whose label is shown only if there is a choice. */
export function offerModels(choice: HTMLSelectElement, paths: string[]): void {
  const options = paths.map((path) => element("option", { value: path }, path));
  choice.replaceChildren(element("option", { value: "" }, "Choose one…"), ...options);
  choice.parentElement!.hidden = paths.length < 2;
}

/** Returns the files in a model's folder and below, as the option `externalData` takes them. */
export function filesBeside<T>(model: string, files: ReadonlyMap<string, T>) {
  const folder = model.slice(0, model.lastIndexOf("/") + 1);
  return [...files]
    .filter(([path]) => path.startsWith(folder) && !/\.onnx$/i.test(path))
    .map(([path, data]) => ({ path: path.slice(folder.length), data }));
}
