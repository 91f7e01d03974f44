// Writes the scripts in export/ and their types, or with --check fails unless they are current.
// They are committed, because `pyweb export` copies them and must work without Node.

import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const BANNER = "// pyweb, MIT licence. Built from web/src/lite.ts by `npm run build:export`.\n";
const PUBLIC_MODULES = [
  "env",
  "errors",
  "images",
  "tensor",
  "options",
  "generation/options",
  "generation/generate",
  "session",
  "lite",
];

/**
 * Bundles one script. What it imports of the modules in `apart` comes from the other script.
 * `keepsHints` keeps the comments that tell an app's bundler to leave an `import()` alone.
 */
async function script(entry, apart, { keepsHints = false } = {}) {
  const linking = {
    name: "linking",
    setup: (builder) =>
      builder.onResolve({ filter: /\.js$/ }, ({ path }) => {
        const other = apart[basename(path)];
        return other && { path: other, external: true };
      }),
  };
  const { outputFiles } = await build({
    entryPoints: [here(entry)],
    bundle: true,
    minifySyntax: true,
    minifyIdentifiers: true,
    minifyWhitespace: !keepsHints,
    lineLimit: 500, // Node prints the line of an uncaught error
    format: "esm",
    target: "es2022",
    loader: { ".wgsl": "text" },
    plugins: [linking],
    write: false,
  });
  return outputFiles[0].text;
}

/** Returns the declarations of the public modules as one file. */
function declarations() {
  const folder = mkdtempSync(join(tmpdir(), "pyweb-"));
  execFileSync("npx", ["tsc", "-p", here("tsconfig.build.json"), "--outDir", folder], {
    stdio: "inherit",
  });
  const joined = PUBLIC_MODULES.map((name) =>
    readFileSync(join(folder, `${name}.d.ts`), "utf8"),
  ).join("");
  rmSync(folder, { recursive: true });
  return joined.replace(/^(import .*|export .* from .*|export \{\};)\n/gm, "") + "export {};\n";
}

const built = {
  "pyweb.js": await script("src/lite.ts", {
    "on-demand.js": "./pyweb.generation.js",
    "fallback.js": "./pyweb.fallback.js",
  }),
  "pyweb.fallback.js": await script(
    "src/models/fallback.ts",
    { "errors.js": "./pyweb.js" },
    { keepsHints: true },
  ),
  "pyweb.generation.js": await script("src/generation/on-demand.ts", { "errors.js": "./pyweb.js" }),
  "pyweb.d.ts": declarations(),
};
for (const [name, content] of Object.entries(built)) {
  const path = here(`export/${name}`);
  if (!process.argv.includes("--check")) writeFileSync(path, BANNER + content);
  else if (readFileSync(path, "utf8") !== BANNER + content) {
    throw new Error(`web/export/${name} is out of date. Run npm run build:export.`);
  }
}
