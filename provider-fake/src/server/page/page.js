"use strict";
// Whatever comes from the cloud is set as text, never as markup.

const byId = (id) => document.getElementById(id);

const examples = (zone) => ({
  "Sold-out zone": `match: {zone: ${zone}}\nerror: InsufficientInstanceCapacity`,
  "Slow EC2": "match: {service: ec2}\nlatency: {median: 200ms, p99: 3s}",
  "Throttling": "match: {service: ec2}\nerror: RequestLimitExceeded\nprobability: 0.5",
  "DNS timeout": "dns: timeout\nfor: 30s",
  "Lost launch reply": "match: {action: CreateFleet}\nreply: lose\ntimes: 1",
  "Spot interruption": "event: spotInterruption\ntimes: 1",
  "Node never joins": "instance: neverJoins\ntimes: 1",
  "Zone outage": `match: {zone: ${zone}}\noutage: true\nfor: 2m`,
});

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const cell = (content, className = "") => element("td", { className }, content);

function report(id, message) {
  Object.assign(byId(id), { textContent: message, hidden: !message });
}

async function request(method, path, body) {
  const response = await fetch(path, { method, body, headers: { "X-Fake-Token": sessionStorage.token ?? "" } });
  byId("login").hidden = response.status !== 401;
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

async function change(method, path, body) {
  await request(method, path, body).then(() => report("refusal", ""), (error) => report("refusal", error.message));
  await refresh();
}

// Rows whose key is unchanged stay in place, so that focus, selection and open tags survive a refresh.
function fill(id, items, cells, key = JSON.stringify) {
  const body = byId(id);
  const old = new Map([...body.rows].map((row) => [row.key, row]));
  const rows = items.map((item) => old.get(key(item)) ?? element("tr", { key: key(item) }, ...cells(item)));
  if (rows.length === 0) rows.push(element("tr", {}, element("td", { colSpan: 7, className: "faint wrap" }, body.dataset.empty)));
  for (const row of [...body.rows]) if (!rows.includes(row)) row.remove();
  rows.forEach((row, index) => body.rows[index] === row || body.insertBefore(row, body.rows[index]));
  return rows;
}

function showFaults(faults) {
  const cells = ({ id, fault }) => {
    const onchange = (event) => change("PATCH", `faults/${id}`, JSON.stringify({ enabled: event.target.checked }));
    const onclick = () => change("DELETE", `faults/${id}`);
    return [
      cell(element("input", { type: "checkbox", ariaLabel: `Fault ${id} is on`, onchange })),
      cell(id),
      cell(JSON.stringify(fault, null, 1).replace(/\n */g, " "), "code wrap"),
      cell(""),
      cell("", "number"),
      cell(element("button", { onclick }, "Remove"), "number"),
    ];
  };
  const rows = fill("faults", faults, cells, ({ id, fault }) => JSON.stringify([id, fault]));
  faults.forEach(({ phase, hits }, index) => {
    const [toggle, , , phaseCell, hitsCell] = rows[index].cells;
    toggle.firstChild.checked = phase !== "off";
    phaseCell.textContent = phase;
    hitsCell.textContent = hits || "never matched";
  });
}

function instanceCells(instance) {
  const tags = Object.entries(instance.tags).map(([key, value]) => `${key} = ${value}`);
  const details = element("details", {}, element("summary", {}, tags.length), element("div", {}, tags.join("\n")));
  return [
    cell(instance.id, "code"),
    cell(instance.instanceType),
    cell(instance.zone),
    cell(instance.capacityType),
    cell(instance.state, instance.state === "running" ? "good" : "faint"),
    cell(instance.pricePerHour.toFixed(4), "number"),
    cell(tags.length ? details : ""),
  ];
}

function callCells(call) {
  const result = call.error ?? (call.status || call.service === "dns" ? "ok" : "no reply");
  return [
    cell(call.at.slice(11, 19), "faint"),
    cell(call.service),
    cell(call.action, "wrap"),
    cell(result, ["ok", "DryRunOperation"].includes(result) ? "good" : "bad"),
    cell(call.delayMs ? `${call.delayMs} ms` : "", "number"),
    cell(call.faults.join(", ")),
  ];
}

function show(cloud) {
  byId("region").textContent = cloud.region;
  byId("live").textContent = cloud.liveInstances;
  byId("cost").textContent = `$${cloud.costPerHour.toFixed(2)}`;
  byId("call-count").textContent = cloud.callCount;
  showFaults(cloud.faults);
  fill("instances", cloud.instances, instanceCells);
  fill("calls", cloud.calls, callCells);
  if (byId("examples").hasChildNodes()) return;
  for (const [name, text] of Object.entries(examples(cloud.zones[0]))) {
    byId("examples").append(element("button", { type: "button", onclick: () => (byId("fault").value = text) }, name));
  }
}

async function refresh() {
  try {
    show(await request("GET", "overview"));
    report("trouble", "");
  } catch (error) {
    report("trouble", `Cannot read the cloud: ${error.message}`);
  }
}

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
