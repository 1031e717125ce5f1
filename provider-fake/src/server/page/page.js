// @ts-check
"use strict";
// Whatever comes from the cloud is set as text, never as markup.

/**
 * The parts of `/_fake/overview` that the page reads.
 * @typedef {{id: number, fault: object, phase: string, hits: number}} Fault
 * @typedef {{code: string, zone: string, capacityType: string, instanceType: string, otherTypes: number}} Refused
 * @typedef {{id: string, instanceType: string, zone: string, capacityType: string, state: string,
 *   pricePerHour: number, tags: Record<string, string>, troubles: (string | object)[]}} Instance
 * @typedef {{at: string, service: string, action: string, dryRun: boolean, error: ?string, message: ?string,
 *   delivery: string, delayMs: number, faults: number[], refused: Refused[], pools: Record<string, number>,
 *   problem: boolean}} Call
 * @typedef {{region: string, zones: string[], servesDns: boolean, liveInstances: number, costPerHour: number,
 *   callCount: number, faults: Fault[], pools: (Refused & {at: string, fleets: number})[], instances: Instance[],
 *   calls: Call[]}} Overview
 */

/** How long the cloud may take to answer, in milliseconds. */
const DEADLINE = 4000;
/** @type {Record<string, string>} */
const UNDELIVERED = { held: "no reply yet", dropped: "connection dropped", abandoned: "the client gave up" };

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {Overview} cloud */
const examples = ({ zones: [zone], servesDns }) => ({
  "Sold-out zone": `match: {zone: ${zone}}\nerror: InsufficientInstanceCapacity`,
  "Slow EC2": "match: {service: ec2}\nlatency: {median: 200ms, p99: 3s}",
  "Throttling": "match: {service: ec2}\nerror: RequestLimitExceeded\nprobability: 0.5",
  ...(servesDns && { "DNS timeout": "dns: timeout\nfor: 30s" }),
  "Lost launch reply": "match: {action: CreateFleet}\nreply: lose\ntimes: 1",
  "Spot interruption": "event: spotInterruption\ntimes: 1",
  "Node never joins": "instance: neverJoins\ntimes: 1",
  "Zone outage": `match: {zone: ${zone}}\noutage: true\nfor: 2m`,
});

/** @param {string} tag @param {object} properties @param {...(Node | string)} children */
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** @param {string} text @param {string} className */
const span = (text, className = "") => element("span", { className }, text);

/** JSON without its quotes, as one would write it in YAML. @param {unknown} value @returns {string} */
function inWords(value) {
  if (typeof value !== "object" || value === null) return String(value);
  const field = (/** @type {[string, unknown]} */ [key, it]) => `${key}: ${typeof it === "object" ? `{${inWords(it)}}` : it}`;
  return Object.entries(value).map(field).join(", ");
}

/** @param {string} id @param {string} message */
function report(id, message) {
  Object.assign(byId(id), { textContent: message, hidden: !message });
}

/** @param {string} method @param {string} path @param {string} [body] */
async function request(method, path, body) {
  const headers = { "X-Fake-Token": sessionStorage.token ?? "" };
  const response = await fetch(path, { method, body, headers, signal: AbortSignal.timeout(DEADLINE) });
  byId("login").hidden = response.status !== 401;
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

/** @param {string} method @param {string} path @param {string} [body] */
async function change(method, path, body) {
  await request(method, path, body).then(() => report("refusal", ""), (error) => report("refusal", error.message));
  await refresh();
}

/**
 * Rows whose key is unchanged stay in place, so that focus, selection and open tags survive a refresh.
 * @template T
 * @param {string} id @param {T[]} items @param {(item: T) => (Node | string)[]} parts @param {(item: T) => string} key
 */
function fill(id, items, parts, key = JSON.stringify) {
  const list = byId(id);
  const old = new Map([...list.children].map((row) => [row.getAttribute("data-key"), row]));
  const rows = items.map((item) => {
    const row = old.get(key(item)) ?? element("li", {}, ...parts(item));
    row.setAttribute("data-key", key(item));
    return row;
  });
  if (rows.length === 0) rows.push(element("li", { className: "faint" }, list.dataset.empty ?? ""));
  for (const row of [...list.children]) if (!rows.includes(row)) row.remove();
  rows.forEach((row, index) => list.children[index] === row || list.insertBefore(row, list.children[index]));
  return rows;
}

/** @param {Fault[]} faults */
function showFaults(faults) {
  const parts = (/** @type {Fault} */ { id, fault }) => {
    const toggle = /** @type {HTMLInputElement} */ (element("input", { type: "checkbox", ariaLabel: `Fault ${id} is on` }));
    toggle.onchange = () => change("PATCH", `faults/${id}`, JSON.stringify({ enabled: toggle.checked }));
    const remove = element("button", { className: "end", onclick: () => change("DELETE", `faults/${id}`) }, "Remove");
    return [toggle, span(`#${id}`, "faint"), span(inWords(fault), "code"), span(""), remove];
  };
  const rows = fill("faults", faults, parts, ({ id, fault }) => JSON.stringify([id, fault]));
  faults.forEach(({ phase, hits }, index) => {
    const [toggle, , , status] = rows[index].children;
    /** @type {HTMLInputElement} */ (toggle).checked = phase !== "off";
    status.textContent = `${phase}, ${hits === 0 ? "never matched" : count(hits, "hit")}`;
  });
}

/** @param {number} number @param {string} noun */
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

/** @param {Refused} pools */
const poolNames = ({ capacityType, instanceType, otherTypes, zone }) =>
  `${capacityType} ${instanceType}${otherTypes ? ` and ${count(otherTypes, "other type")}` : ""} in ${zone}`;

/** @param {Overview["pools"][number]} pools */
const poolParts = (pools) => [
  span(poolNames(pools)),
  span(pools.code, "bad"),
  span(`${count(pools.fleets, "fleet")}, last at ${pools.at.slice(11, 19)}`, "faint end"),
];

/** @param {Instance} instance */
function instanceParts({ id, instanceType, zone, capacityType, state, pricePerHour, tags, troubles }) {
  const lines = Object.entries(tags).map(([key, value]) => `${key} = ${value}`);
  const details = element("details", {}, element("summary", {}, count(lines.length, "tag")), element("div", {}, lines.join("\n")));
  return [
    span(id, "code"),
    span(`${capacityType} ${instanceType} in ${zone}`),
    span(state, state === "running" && troubles.length === 0 ? "good" : "faint"),
    ...troubles.map((trouble) => element("b", { className: "bad" }, inWords(trouble))),
    span(`$${pricePerHour.toFixed(4)}/h`, "faint end"),
    lines.length ? details : "",
  ];
}

/** @param {Call} call */
function resultOf({ delivery, error, refused, problem }) {
  if (!problem) return span("ok", "good");
  if (delivery in UNDELIVERED) return span(UNDELIVERED[delivery], delivery === "held" ? "warn" : "bad");
  const pools = refused.reduce((sum, { otherTypes }) => sum + 1 + otherTypes, 0);
  return error ? span(error, "bad") : span(`${count(pools, "pool")} refused`, "warn");
}

/** @param {Call} call */
function callParts(call) {
  const notes = [call.dryRun && "dry run", call.delayMs && `${call.delayMs} ms late`, ...call.faults.map((id) => `fault #${id}`)];
  return [
    span(call.at.slice(11, 19), "faint"),
    span(`${call.service} ${call.action}`),
    resultOf(call),
    span(notes.filter(Boolean).join(", "), "faint end"),
    ...Object.entries(call.pools).map(([pool, number]) => span(`${number} × ${pool}`, "line")),
    ...call.refused.map((pools) => span(`${poolNames(pools)}: ${pools.code}`, "line warn")),
    call.problem && call.message ? span(call.message, "line faint") : "",
  ];
}

/** @param {Overview} cloud @param {boolean} withJournal */
function show(cloud, withJournal) {
  byId("region").textContent = cloud.region;
  byId("live").textContent = String(cloud.liveInstances);
  byId("cost").textContent = `$${cloud.costPerHour.toFixed(2)}`;
  byId("call-count").textContent = String(cloud.callCount);
  showFaults(cloud.faults);
  fill("pools", cloud.pools, poolParts);
  fill("instances", cloud.instances, instanceParts);
  if (withJournal) fill("calls", cloud.calls, callParts);
  if (byId("examples").hasChildNodes()) return;
  for (const [name, text] of Object.entries(examples(cloud))) {
    byId("examples").append(element("button", { type: "button", onclick: () => (byId("fault").value = text) }, name));
  }
}

const filter = () => new URLSearchParams({ show: byId("show").value, words: byId("words").value }).toString();

/** A paused journal changes only when its filter does. */
async function refresh(filterChanged = false) {
  const asked = filter();
  let trouble = "";
  try {
    const cloud = await request("GET", `overview?${asked}`);
    show(cloud, asked === filter() && (filterChanged || !byId("pause").checked));
  } catch (error) {
    const { name, message } = /** @type {Error} */ (error);
    trouble = name === "TimeoutError" ? "The cloud does not answer. What is shown is out of date." : `Cannot read the cloud: ${message}`;
  }
  report("trouble", trouble);
  document.body.classList.toggle("stale", trouble !== "");
}

// The second click of a double click would repeat the first, or land on the row that has moved up.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target instanceof HTMLButtonElement) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });

byId("filters").oninput = (event) => refresh(event.target !== byId("pause"));

byId("inject").onsubmit = (event) => {
  event.preventDefault();
  change("POST", "faults", byId("fault").value);
};

byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = byId("token").value;
  refresh();
};

(async function poll() {
  await refresh();
  setTimeout(poll, 1000);
})();
