// Requests to the node.

const { api, csrf = "" } = document.body.dataset;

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
  if (answer.status === 401) location.reload(); // to log in, and then back to the stored draft
  if (answer.ok) return answer;
  const { error } = await answer.json().catch(() => ({ error: `The node answered ${answer.status}.` }));
  throw new Refused(error, answer.status);
}

/** @param {string} path under this exam @param {object} [body] */
export const ask = async (path, body) => (await request(`${document.body.dataset.exam}${path}`, body)).json();
