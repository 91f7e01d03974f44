// What `pyweb site` adds to JupyterLite's page: it opens without the server, and stays quick.

import { type Contents, rememberTopFolder } from "./drive.js";
import { keepWhatIsUsed } from "./saving.js";

// JupyterLite removes all service workers that it has not seen before, and offline none returns.
ServiceWorkerRegistration.prototype.unregister = async () => false;

// JupyterLite sets this global before it starts a kernel.
Object.defineProperty(globalThis, "jupyterapp", {
  configurable: true,
  set(app: { serviceManager: { contents: Contents } }) {
    Object.defineProperty(globalThis, "jupyterapp", { value: app, writable: true });
    rememberTopFolder(app.serviceManager.contents);
  },
});

await keepWhatIsUsed();
