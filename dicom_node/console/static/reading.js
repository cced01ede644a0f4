// The reading page: it keeps the images and the panel in step with the draft on the node, and takes the keys.

import { byId, complain, control, dialog, paragraphs, say } from "./dom.js";
import { Panel } from "./panel.js";
import { Scan } from "./scan.js";
import { Refused, ask, wasInterrupted } from "./server.js";
import { Tools } from "./tools.js";
import { Viewer, WINDOWS } from "./viewer.js";

const BUSY_POLL_MS = 2000;
const CINE_MS = 60;
const mayEdit = document.body.classList.contains("radiologist");
const viewer = new Viewer();
const panel = new Panel(change, goTo);
const tools = new Tools(viewer, change, select);

let firstScan = /** @type {Promise<ScanFacts> | undefined} */ (ask("/scan")); // beside the draft, not after it
firstScan?.catch(() => {}); // it is reported where it is awaited
/** @type {Sheet} */
let sheet;
/** @type {Promise<unknown>} Requests that touch the draft go one at a time. */
let queue = Promise.resolve();
let conflicts = 0;
let cine = 0;
let poll = 0;

/** @param {Sheet} next */
function show(next) {
  const before = sheet;
  sheet = next;
  viewer.findings = next.findings;
  const added = before && next.findings.find(({ key }) => !before.findings.some((one) => one.key === key));
  viewer.selected = added || next.findings.find(({ key }) => key === viewer.selected?.key);
  if (next.images !== before?.images) loadImages(next);
  else if (added) viewer.goTo(added);
  panel.show(next, viewer.selected, true);
  viewer.redraw();
  clearTimeout(poll);
  if (next.is_busy) poll = setTimeout(refresh, BUSY_POLL_MS);
}

/** @param {Sheet} wanted */
async function loadImages({ images, day, prior_days }) {
  const coming = firstScan ?? ask("/scan");
  firstScan = undefined;
  viewer.show(undefined);
  control("prior-day").replaceChildren(...prior_days.map((one) => new Option(one)));
  byId("prior-choice").hidden = !prior_days.length;
  showPrior(prior_days.length > 0);
  try {
    const scan = new Scan(await coming, day);
    if (images !== sheet.images) return;
    viewer.show(scan);
    byId("no-images").hidden = true;
    byId("kept").hidden = !scan.facts.is_kept;
    const first = viewer.selected ?? sheet.findings.find(({ tier }) => tier !== "rejected");
    if (first) goTo(first);
  } catch (error) {
    Object.assign(byId("no-images"), { hidden: false, textContent: /** @type {Error} */ (error).message });
    return showPrior(false);
  }
  /** @type {PriorFacts[]} */
  const priors = await ask("/priors").catch((error) => (complain(error), []));
  if (images !== sheet.images) return;
  viewer.priors = priors.map((facts) => ({ facts, scan: new Scan(facts.scan, facts.day) }));
  if (priors.length) control("prior-day").value = priors[0].day;
  byId("no-prior").textContent = "The images of this prior are no longer on the node. Read them in your PACS.";
  showPrior(viewer.showsPrior);
}

/** @param {boolean} isShown */
function showPrior(isShown) {
  viewer.showsPrior = control("prior").checked = isShown;
  byId("images").classList.toggle("compared", isShown);
  byId("no-prior").hidden = !isShown || Boolean(viewer.prior);
  viewer.redraw();
}

/**
 * Gives whether it was done. After a conflict the page shows what the node has now, and whatever was asked for before
 * that was on the screen is dropped.
 * @param {() => Promise<unknown>} task
 */
function inTurn(task) {
  const asked = conflicts;
  const done = queue.then(async () => {
    if (asked !== conflicts) return false;
    document.body.ariaBusy = "true";
    try {
      await task();
      return true;
    } catch (error) {
      const now = error instanceof Refused && error.status !== 400 ? await ask("").catch(() => sheet) : sheet;
      if (now?.version !== sheet?.version) conflicts++;
      if (now) show(now);
      complain(error);
      return false;
    } finally {
      document.body.ariaBusy = "false";
    }
  });
  queue = done;
  return done;
}

function refresh() {
  return inTurn(async () => {
    const now = await ask(`?seen=${sheet?.version ?? ""}`);
    if (sheet && now.version !== sheet.version) {
      conflicts++;
      say("The exam or your draft has changed. This is how it stands now.", "bad");
    }
    show(now);
  });
}

/** @param {string} path @param {object} fields */
function update(path, fields = {}) {
  return inTurn(async () => {
    show(await ask(path, { version: sheet.version, ...fields }));
    if (byId("message").className) say("");
  });
}

/** @param {object} asked */
function change(asked) {
  return update("/change", { change: asked });
}

/** Ends this exam, and opens the next. @param {string} path @param {string} version the one that was seen */
function conclude(path, version, fields = {}) {
  return inTurn(async () => {
    const { next } = await ask(path, { version, ...fields });
    conflicts++;
    document.body.inert = true;
    location.assign(next);
  });
}

/** @param {Finding} finding */
function select(finding) {
  viewer.selected = finding;
  panel.show(sheet, finding, false);
}

/** @param {Finding} finding */
function goTo(finding) {
  stopCine();
  select(finding);
  viewer.goTo(finding);
  byId("findings").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

/** @param {number} way */
function step(way) {
  const { findings } = sheet;
  const at = viewer.selected ? findings.indexOf(viewer.selected) + way : Math.min(way, 0);
  if (findings.length) goTo(/** @type {Finding} */ (findings.at(at % findings.length)));
}

/** @param {string} what */
function judge(what) {
  if (viewer.selected) change({ do: what, key: viewer.selected.key });
}

function stopCine() {
  clearInterval(cine);
  cine = 0;
}

/** Through the lungs, from where they have not been seen yet. */
function runCine() {
  const { scan, axis } = viewer;
  if (cine || !scan) return stopCine();
  const level = () => Math.round(scan.grid.toIndex(viewer.cursor)[axis]);
  const [first, stop] = scan.facts.lungs.map((ends) => ends[axis]);
  let from = stop - 1;
  while (axis === 0 && viewer.seenShare < 1 && viewer.seen[from]) from--;
  viewer.scroll(from - level());
  cine = setInterval(() => {
    if (viewer.axis !== axis || level() <= first) stopCine();
    else if (viewer.panes[0].viewport.slice?.level === level()) viewer.scroll(-1);
  }, CINE_MS);
}

function unseen() {
  if (!viewer.scan) return "You have not seen the images here.";
  const percent = Math.floor(100 * viewer.seenShare);
  return percent < 100 ? `You have seen ${percent}% of the lungs' axial slices here, whole and in a lung window.` : "";
}

function signNegative() {
  const why = sheet.why_not_negative || panel.unapplied || unseen();
  if (why) say(`Nothing was signed. ${why}`, "bad");
  else conclude("/sign", sheet.version, { only_if_negative: true });
}

/** @param {string} title @param {string[]} lines @param {string[]} warnings @param {string} label */
function confirmed(title, lines, warnings, label) {
  const asking = dialog("confirm");
  stopCine();
  byId("confirm-title").textContent = title;
  byId("confirm-patient").textContent = [sheet.patient, ...sheet.facts].join(" · ");
  paragraphs("confirm-text", lines);
  paragraphs("confirm-warnings", warnings.filter(Boolean), "notice");
  byId("confirm-yes").textContent = label;
  asking.returnValue = "";
  asking.showModal();
  return new Promise((resolve) =>
    asking.addEventListener("close", () => resolve(asking.returnValue === "yes"), { once: true }),
  );
}

async function sign() {
  await queue;
  if (!sheet.can_sign) return;
  if (panel.unapplied) return say(panel.unapplied, "bad");
  const { version, findings, to_sign, notices } = sheet;
  const doubts = findings.filter(({ tier }) => tier === "doubtful").map(({ mark }) => mark);
  const warnings = [
    ...notices,
    doubts.length ? `Still doubtful, and not counted: ${doubts.join(", ")}.` : "",
    unseen(),
  ];
  if (await confirmed("Sign this report?", to_sign, warnings, "Sign and open the next")) conclude("/sign", version);
}

async function decline() {
  const { version, standing, is_changed } = sheet;
  const warnings = [is_changed ? "Your draft is discarded." : ""];
  if (await confirmed("Keep the signed report?", standing, warnings, "Decline the amendment"))
    conclude("/decline", version);
}

async function discard() {
  if (await confirmed("Discard your draft?", ["This cannot be undone."], [], "Discard")) update("/discard");
}

/** Sets a list of the toolbar, or moves it on by one. @param {string} id @param {string} [value] */
function choose(id, value) {
  const list = /** @type {HTMLSelectElement} */ (byId(id));
  list.value = value ?? list.options[(list.selectedIndex + 1) % list.length].value;
  list.dispatchEvent(new Event("change"));
}

/** @type {Record<string, (field: HTMLInputElement) => unknown>} by the toolbar's controls */
const SETTINGS = {
  plane: ({ value }) => viewer.turnTo(Number(value)),
  window: ({ value }) => (viewer.levels = WINDOWS[value]),
  slab: ({ value }) => (viewer.slabMm = Number(value)),
  outlines: ({ checked }) => (viewer.showsOutlines = checked),
  prior: ({ checked }) => showPrior(checked),
  "prior-day": () => showPrior(true),
};
/** @type {Record<string, () => unknown>} by their buttons */
const BUTTONS = {
  accept: () => judge("accept"),
  reject: () => judge("reject"),
  unpair: () => judge("unpair"),
  restore: () => judge("restore"),
  undo: () => update("/undo"),
  fit: () => viewer.fit(),
  help: () => dialog("keys").showModal(),
  negative: signNegative,
  sign,
  decline,
  discard,
};
/** @type {Record<string, () => unknown>} These go on while the key is held. */
const MOVES = {
  arrowup: () => viewer.scroll(1),
  arrowdown: () => viewer.scroll(-1),
  pageup: () => viewer.scroll(10),
  pagedown: () => viewer.scroll(-10),
  "+": () => viewer.zoom(1.25),
  "=": () => viewer.zoom(1.25),
  "-": () => viewer.zoom(0.8),
};
/** @type {Record<string, () => unknown>} */
const KEYS = {
  arrowright: () => step(1),
  arrowleft: () => step(-1),
  " ": runCine,
  0: BUTTONS.fit,
  1: () => choose("window", "lung"),
  2: () => choose("window", "soft tissue"),
  3: () => choose("window", "bone"),
  p: () => choose("plane"),
  m: () => choose("slab"),
  o: () => byId("outlines").click(),
  c: () => sheet.prior_days.length && byId("prior").click(),
  r: () => tools.choose("ruler"),
  "?": BUTTONS.help,
  escape() {
    stopCine();
    viewer.rulers = [];
    tools.choose("look");
  },
  ...(mayEdit && {
    a: () => tools.choose("add"),
    l: () => tools.choose("long_axis"),
    d: () => tools.choose("draw"),
    e: () => tools.choose("erase"),
    y: BUTTONS.accept,
    x: BUTTONS.reject,
    n: signNegative,
    "ctrl+z": BUTTONS.undo,
    "ctrl+enter": sign,
  }),
};

for (const [id, apply] of Object.entries(SETTINGS)) {
  byId(id).addEventListener("change", () => {
    apply(control(id));
    control(id).blur();
    viewer.redraw();
  });
}
document.addEventListener("click", (event) => {
  const button = /** @type {Element} */ (event.target).closest("button");
  if (!button || !sheet || button.closest("dialog")) return;
  if (event.detail) button.blur(); // or the space bar would press it again
  if (button.dataset.tool) tools.choose(button.dataset.tool);
  BUTTONS[button.id]?.();
  viewer.redraw();
});
document.addEventListener("keydown", (event) => {
  const target = /** @type {Element} */ (event.target);
  const isTyping = target.matches("input, select") || (event.key === " " && target.matches("button, summary"));
  if (event.repeat && event.key === "Enter") return event.preventDefault(); // held down, it would confirm a dialog
  if (!sheet || isTyping || event.altKey || document.querySelector("dialog[open]")) return;
  const key = `${event.ctrlKey || event.metaKey ? "ctrl+" : ""}${event.key.toLowerCase()}`;
  if (!(key in MOVES || key in KEYS)) return;
  event.preventDefault();
  if (key in MOVES) stopCine();
  (MOVES[key] ?? (event.repeat ? undefined : KEYS[key]))?.();
  viewer.redraw();
});
byId("images").addEventListener("wheel", stopCine, { passive: true });
byId("images").addEventListener("pointerdown", stopCine);
// No timer asks the node, since that would keep an unattended login alive.
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("pageshow", (event) => event.persisted && location.reload());
if (wasInterrupted()) say("Your login had ended, so your last step was not carried out. Do it again.", "bad");
refresh();
