// The types of what the npm package uses of browser.js.

export function isCurrent(url: string, stored: Headers): Promise<boolean>;
