// What `pyweb site` adds to JupyterLite's page, so that it too opens without the server.

import { keepWhatIsUsed } from "./saving.js";

// JupyterLite removes all service workers that it has not seen before, and offline none returns.
ServiceWorkerRegistration.prototype.unregister = async () => false;

await keepWhatIsUsed();
