// Requests to the node.

const { api, csrf = "" } = document.body.dataset;
const UNSAVED = "unsaved";

export class Refused extends Error {
  /** @param {string} why @param {number} status */
  constructor(why, status) {
    super(why);
    this.status = status;
  }
}

/** @param {string} path under the viewer's routes @param {object} [body] */
export async function request(path, body) {
  const headers = { "Content-Type": "application/json", "X-CSRFToken": csrf };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const answer = await fetch(`${api}/${path}`, options).catch(() => {
    throw new Refused("The node does not answer. Your last change may not be saved.", 0);
  });
  if (answer.ok) return answer;
  const { error } = await answer.json().catch(() => ({ error: `The node answered ${answer.status}.` }));
  // The login has ended, or another tab has begun a new one. The page comes back with the stored draft.
  if (answer.status === 401 || /^The CSRF/.test(error)) {
    if (body) sessionStorage.setItem(UNSAVED, location.pathname);
    location.reload();
  }
  throw new Refused(error, answer.status);
}

/** Whether the page was loaded again because a change or a signature met an ended login. It says so once. */
export function wasInterrupted() {
  const where = sessionStorage.getItem(UNSAVED);
  sessionStorage.removeItem(UNSAVED);
  return where === location.pathname;
}

/** @param {string} path under this exam @param {object} [body] */
export const ask = async (path, body) => (await request(`${document.body.dataset.exam}${path}`, body)).json();
