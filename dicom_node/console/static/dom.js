// Elements, and the line that answers the reader. Text only ever becomes a text node.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** A control of any kind: they share `value` and `disabled`. @param {string} id */
export const control = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {string} id */
export const dialog = (id) => /** @type {HTMLDialogElement} */ (byId(id));

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** @param {string} id @param {string[]} lines */
export function paragraphs(id, lines, className = "") {
  byId(id).replaceChildren(...lines.map((line) => element("p", className, line)));
}

/** @param {string} text */
export function say(text, kind = "") {
  Object.assign(byId("message"), { textContent: text, className: kind });
}

/** @param {unknown} error */
export const complain = (error) => say(error instanceof Error ? error.message : String(error), "bad");
