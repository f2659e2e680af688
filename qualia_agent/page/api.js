// Requests to the agent, with the token in this browser's local storage.

const TOKEN_KEY = "qualia-token";
const TIMEOUT_MS = 5000;

export class HttpError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get needsToken() {
    return this.status === 401 || this.status === 403;
  }
}

export const storedToken = () => localStorage.getItem(TOKEN_KEY);
export const storeToken = (token) => localStorage.setItem(TOKEN_KEY, token);

export async function request(method, path, options = {}) {
  const { body, token = storedToken(), timeoutMs = TIMEOUT_MS } = options;
  const response = await fetch(path, {
    method,
    headers: { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) },
    body: body && JSON.stringify(body),
    signal: options.signal ?? AbortSignal.timeout(timeoutMs),
    cache: "no-store", // otherwise the browser's cache serializes identical requests from several windows
  }).catch(() => {
    throw new Error("the agent did not answer");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `HTTP ${response.status}` }));
  throw new HttpError(response.status, error);
}

export const call = async (method, path, options) => (await request(method, path, options)).json();

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
