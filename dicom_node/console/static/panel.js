// The side panel: the findings, the chosen one's form, and the report.

import { growthChart } from "./chart.js";
import { byId, control, element, paragraphs } from "./dom.js";

/** @import { Change } from "./tools.js" */

const TRAITS = /** @type {const} */ (["spiculated", "calcified", "benign_juxtapleural", "proven_benign"]);
const SIZES = /** @type {const} */ ([
  ["long_axis", "long_axis_mm"],
  ["short_axis", "short_axis_mm"],
  ["solid_core_mm", "solid_core_mm"],
]);
const TIERS = { nodule: "", doubtful: "Doubtful, and not counted", rejected: "Rejected" };
const COUNTED = { nodule: "nodule(s)", doubtful: "doubtful", rejected: "rejected" };

export class Panel {
  /** @type {Finding | undefined} */
  #selected;
  /** @type {Sheet["override"]} */
  #override = null;

  /** @param {Change} change @param {(finding: Finding) => void} goTo */
  constructor(change, goTo) {
    this.change = change;
    this.goTo = goTo;
    /** @param {string} id @param {(field: HTMLInputElement) => object | false} made */
    const onChange = (id, made) =>
      byId(id).addEventListener("change", () => {
        const asked = made(control(id));
        control(id).blur(); // so that the keys go to the images again
        if (asked) change(asked);
      });
    /** @param {object} fields */
    const described = (fields) => ({ do: "describe", key: this.#selected?.key, ...fields });
    onChange("attenuation", ({ value }) => described({ attenuation: value }));
    onChange("site", ({ value }) => described({ site: value.split(" ") }));
    for (const trait of TRAITS) onChange(trait, ({ checked }) => described({ [trait]: checked }));
    for (const [what] of SIZES) {
      // A comma is the decimal mark on many keyboards. What is no number is sent as 0, and refused with the limits.
      onChange(what, ({ value }) => ({
        do: "measure",
        key: this.#selected?.key,
        what,
        size: Number(value.replace(",", ".")) || 0,
      }));
    }
    onChange("emphysema", ({ value }) => ({ do: "emphysema", confirmed: JSON.parse(value) }));
    byId("s-form").addEventListener("submit", async (event) => {
      event.preventDefault();
      const description = control("s-description");
      if (await change({ do: "add S", kind: control("s-kind").value, description: description.value }))
        description.value = "";
      description.blur();
    });
    byId("override").addEventListener("submit", async (event) => {
      event.preventDefault();
      const category = control("category").value || null;
      if (await change({ do: "override", category, reason: category ? control("reason").value : "" }))
        this.#showOverride();
      control("reason").blur();
    });
  }

  /** What has been typed or chosen, and is not in the draft yet. */
  get unapplied() {
    if (control("s-description").value.trim()) return "You have typed an S finding. Add it, or clear it.";
    const { category = "", reason } = this.#override ?? {};
    const isSet = control("category").value === category && (!category || control("reason").value === reason);
    return isSet ? "" : "You have chosen a category. Press Set, or take it back.";
  }

  /** @param {Sheet} sheet @param {Finding | undefined} selected @param {boolean} isNews of the draft */
  show(sheet, selected, isNews) {
    this.#selected = selected;
    const lists = Object.entries(TIERS).flatMap(([tier, title]) => {
      const rows = sheet.findings.filter((one) => one.tier === tier).map((one) => this.#row(one));
      return rows.length && title ? [element("h2", "", title), ...rows] : rows;
    });
    // The list scrolls, so this says what lies below.
    const tiers = [...new Set(sheet.findings.map(({ tier }) => tier))];
    const counts = tiers.map((tier) => `${sheet.findings.filter((one) => one.tier === tier).length} ${COUNTED[tier]}`);
    byId("tally").textContent = counts.join(" · ") || "Findings";
    byId("findings").replaceChildren(...(lists.length ? lists : [element("p", "quiet", "No finding is listed.")]));
    byId("finding").hidden = !selected;
    if (selected) this.#showFinding(sheet, selected);
    if (isNews) this.#showReport(sheet);
  }

  #showOverride() {
    control("category").value = this.#override?.category ?? "";
    control("reason").value = this.#override?.reason ?? "";
  }

  /** @param {Finding} finding */
  #row(finding) {
    const title = `${finding.mean_diameter_mm.toFixed(1)} mm ${finding.kind}`;
    const isWorse = ["new", "growing"].includes(finding.change);
    const detail = element(
      "small",
      "",
      `${finding.short_site} · `,
      element("span", isWorse ? "worse" : "", finding.course),
    );
    const category = finding.lung_rads ?? "";
    const badge = element(
      "span",
      `category c${category.charAt(0)}`,
      category && finding.tier === "doubtful" ? `${category}?` : category,
    );
    const row = element(
      "button",
      `row ${finding.tier}`,
      element("span", "mark", finding.mark),
      element("span", "", title, detail),
      badge,
    );
    row.ariaCurrent = String(finding === this.#selected);
    row.addEventListener("click", () => this.goTo(finding));
    return row;
  }

  /** @param {Sheet} sheet @param {Finding} finding */
  #showFinding(sheet, finding) {
    byId("finding-name").textContent = finding.name;
    byId("accept").hidden = finding.tier === "nodule";
    byId("reject").hidden = finding.tier === "rejected";
    byId("restore").hidden = !finding.is_edited;
    byId("pairing").hidden = !sheet.prior_days.length;
    control("unpair").disabled = finding.change === "new";
    control("attenuation").value = finding.cavity ? "cavity" : finding.attenuation;
    control("site").value = `${finding.side} ${finding.lobe}`;
    for (const trait of TRAITS) control(trait).checked = finding[trait];
    for (const [id, name] of SIZES)
      if (document.activeElement !== byId(id)) control(id).value = finding[name]?.toFixed(1) ?? "";
    const figures = [
      `${Math.round(finding.volume_mm3)} mm³`,
      `${finding.mean_hu} HU`,
      finding.brock_text && `Brock ${finding.brock_text}`,
      !finding.added && `detection ${Math.min(Math.round(100 * finding.confidence), 99)}%`,
    ];
    paragraphs("reasons", [
      figures.filter(Boolean).join(" · "),
      `${finding.lung_rads_reason ?? ""} ${finding.by_radiologist}`,
    ]);
    byId("chart").replaceChildren(...(finding.history.length ? [growthChart(finding, sheet.day)] : []));
  }

  /** @param {Sheet} sheet */
  #showReport(sheet) {
    byId("patient").textContent = sheet.patient || "No name";
    byId("facts").replaceChildren(...[...sheet.facts, `Exam of ${sheet.day}`].map((fact) => element("bdi", "", fact)));
    byId("status").textContent = `Revision ${sheet.revision} · ${sheet.status}`;
    byId("verdict").className = sheet.is_urgent ? "urgent" : "";
    byId("headline").textContent = sheet.headline;
    byId("recommendation").textContent = sheet.recommendation;
    paragraphs("notices", sheet.notices, "notice");
    paragraphs("impression", sheet.impression);
    paragraphs("standing-text", sheet.standing);
    paragraphs("resolved", sheet.resolved ? [sheet.resolved] : []);
    byId("standing").hidden = !sheet.standing.length;
    byId("emphysema-text").textContent = sheet.emphysema;
    control("emphysema").value = JSON.stringify(sheet.emphysema_confirmed);
    byId("s-findings").replaceChildren(
      ...sheet.s_findings.map(({ description, is_own }) => {
        const remove = element("button", "edits", "Remove");
        remove.addEventListener("click", () => this.change({ do: "remove S", description }));
        return element("p", "line", element("bdi", "", description), is_own ? remove : "");
      }),
    );
    byId("override").hidden = sheet.category === null;
    if (JSON.stringify(sheet.override) !== JSON.stringify(this.#override)) {
      this.#override = sheet.override;
      this.#showOverride();
    }
    control("undo").disabled = !sheet.can_undo;
    byId("discard").hidden = !sheet.is_changed;
    byId("decline").hidden = !sheet.can_decline;
    byId("negative").hidden = sheet.why_not_negative !== null;
    control("sign").disabled = !sheet.can_sign || sheet.is_busy;
    byId("sign").textContent = sheet.is_amendment ? "Sign the amendment…" : "Sign…";
  }
}
