"use strict";
// Text from the model reaches the page through textContent and setAttribute only.
const data = JSON.parse(document.getElementById("data").textContent);
const FIELDS = ["id", "op", "status", "role", "local", "accumulated", "results", "where", "reason", "producers", "consumers"];
const ops = data.ops.map((row) => Object.fromEntries(FIELDS.map((field, k) => [field, row[k]])));
const computes = (op) => op.status !== "constant" && op.status !== "plumbing";
const number = (x) => (x === null ? "" : x === 0 ? "0" : x.toExponential(1));
const short = (op) => op.op.slice(op.op.indexOf(".") + 1);

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function drawPlot(svg) {
  const [width, height, left, bottom, low, high] = [1040, 230, 48, 206, -9, 1];
  const shown = ops.filter(computes);
  const x = (k) => left + 10 + (k * (width - left - 30)) / Math.max(1, shown.length - 1);
  const y = (error) => bottom - ((bottom - 22) * (Math.min(high, Math.max(low, Math.log10(error))) - low)) / (high - low);
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  for (let power = low; power <= high; power += 2) {
    add(svg, "line", { class: "grid", x1: left, x2: width, y1: y(10 ** power), y2: y(10 ** power) });
    const label = power === low ? "0" : power === high ? "\u226510" : `1e${power}`;
    add(svg, "text", { x: left - 6, y: y(10 ** power) + 4, "text-anchor": "end" }, label);
  }
  add(svg, "line", { class: "limit", x1: left, x2: width, y1: y(data.tolerance), y2: y(data.tolerance) });
  add(svg, "text", { x: width, y: y(data.tolerance) - 4, "text-anchor": "end" }, "tolerance of one op");
  // An op on weights alone carries no error, and would only tear the line of the accumulated one.
  const onWeights = (op) => op.producers.every((id) => ops[id].status === "constant");
  const lacks = (op, field) => op[field] === null || (field === "accumulated" && onWeights(op));
  const points = (field) => shown.flatMap((op, k) => (lacks(op, field) ? [] : [`${x(k).toFixed(1)},${y(op[field]).toFixed(1)}`]));
  add(svg, "polyline", { class: "accumulated", points: points("accumulated").join(" ") });
  add(svg, "path", { class: "local", d: points("local").map((point) => `M${point}h0`).join("") });
  let labelled = -Infinity;
  shown.forEach((op, k) => {
    if (k % Math.ceil(shown.length / 12) === 0) add(svg, "text", { x: x(k), y: height - 6, "text-anchor": "middle" }, `op ${op.id}`);
    if (op.status !== "culprit") return;
    const top = y(op.local || 10 ** high);
    add(add(add(svg, "a", { href: `#op-${op.id}` }), "circle", { class: "mark", cx: x(k), cy: top, r: 6 }), "title", {}, `op ${op.id} ${op.op}`);
    if (x(k) - labelled < 110) return;
    labelled = x(k);
    add(svg, "text", { x: x(k), y: top - 10, "text-anchor": x(k) > width - 80 ? "end" : "middle" }, short(op));
  });
}

function drawGraph(svg) {
  const [boxWidth, boxHeight, gapX, gapY, most] = [142, 42, 36, 10, 4];
  const centre = ops[Number(svg.dataset.op)];
  const seen = new Set([centre.id]);
  const next = (column, edges) => {
    const ids = [...new Set(column.flatMap((op) => op[edges]))].filter((id) => !seen.has(id) && ops[id].status !== "constant");
    const kept = ids.sort((a, b) => Boolean(ops[b].role) - Boolean(ops[a].role) || a - b).slice(0, most);
    kept.forEach((id) => seen.add(id));
    return kept.map((id) => ops[id]);
  };
  let columns = [[centre]];
  for (let k = 0; k < 2; k++) columns.unshift(next(columns[0], "producers"));
  for (let k = 0; k < 3; k++) columns.push(next(columns.at(-1), "consumers"));
  columns = columns.filter((column) => column.length);
  const rows = Math.max(...columns.map((column) => column.length));
  const at = new Map();
  columns.forEach((column, c) => column.forEach((op, r) => {
    at.set(op.id, [2 + c * (boxWidth + gapX), 4 + (r + (rows - column.length) / 2) * (boxHeight + gapY)]);
  }));
  svg.setAttribute("viewBox", `0 0 1040 ${rows * (boxHeight + gapY) + 4}`);
  for (const [id, [x1, y1]] of at) {
    for (const [x2, y2] of ops[id].consumers.filter((k) => at.has(k)).map((k) => at.get(k))) {
      const [from, to, middle] = [y1 + boxHeight / 2, y2 + boxHeight / 2, (x1 + boxWidth + x2) / 2];
      add(svg, "path", { class: "edge", d: `M${x1 + boxWidth},${from}C${middle},${from} ${middle},${to} ${x2},${to}m-5,-4l5,4l-5,4` });
    }
  }
  for (const [id, [x, y]] of at) {
    const op = ops[id];
    const node = add(svg, "g", { class: `node ${op.role || ""}`, transform: `translate(${x},${y})` });
    add(node, "rect", { width: boxWidth, height: boxHeight, rx: 6 });
    add(node, "text", { x: 8, y: 17 }, `${id} ${short(op)}`.slice(0, 18));
    add(node, "text", { x: 8, y: 34 }, `${op.role || op.status} ${number(op.accumulated ?? op.local)}`);
    add(node, "title", {}, `op ${id} ${op.op} ${op.results} ${op.where}`);
  }
}

function drawHistogram(svg) {
  const counts = data.histograms[svg.dataset.op];
  const [step, bottom] = [46, 150];
  svg.setAttribute("viewBox", `0 0 ${step * counts.length} 172`);
  counts.forEach((count, k) => {
    const height = count && Math.max(2, (130 * count) / Math.max(...counts));
    const beyond = k > 0 && data.edges[k] > data.tolerance;
    const centred = { x: (k + 0.5) * step, "text-anchor": "middle" };
    add(svg, "rect", { class: beyond ? "bar beyond" : "bar", x: k * step + 4, y: bottom - height, width: step - 8, height });
    add(svg, "text", { ...centred, y: bottom - height - 4 }, count || "");
    add(svg, "text", { ...centred, y: bottom + 16 }, k === 0 ? "0" : k === counts.length - 1 ? "more" : data.edges[k].toExponential(0).replace("e+0", ""));
  });
}

// Only the rows in view exist, so the table costs the same at any length.
function setUpTable() {
  const [ROW, WINDOW] = [28, 60];
  const columns = [["id", 6], ["op", 17], ["status", 10], ["local", 8], ["accumulated", 11], ["results", 18], ["where", 15], ["reason", 15]];
  const [scroller, filter, everything] = ["scroller", "filter", "everything"].map((id) => document.getElementById(id));
  const [head, body] = ["#ops thead tr", "#ops tbody"].map((selector) => document.querySelector(selector));
  const texts = ops.map((op) => [op.op, op.status, op.role, op.results, op.where].join(" ").toLowerCase());
  let [rows, sorted, direction] = [[], "id", 1];

  function draw() {
    const first = Math.max(0, Math.min(rows.length - WINDOW, Math.floor(scroller.scrollTop / ROW) - 10));
    const visible = rows.slice(first, first + WINDOW);
    body.replaceChildren();
    add(body, "tr", { style: `height:${first * ROW}px` });
    for (const op of visible) {
      const row = add(body, "tr", { class: `op ${op.role || ""}` });
      for (const [field] of columns) {
        const text = field === "local" || field === "accumulated" ? number(op[field]) : op[field];
        add(row, "td", { title: text }, text);
      }
    }
    add(body, "tr", { style: `height:${(rows.length - first - visible.length) * ROW}px` });
  }

  function update() {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (op) => words.every((word) => (/^\d+$/.test(word) ? String(op.id) === word : texts[op.id].includes(word)));
    rows = ops.filter((op) => (everything.checked || computes(op)) && matches(op));
    rows.sort((a, b) => (a[sorted] === null) - (b[sorted] === null) || direction * ((a[sorted] > b[sorted]) - (a[sorted] < b[sorted])));
    columns.forEach(([field], k) => head.children[k].setAttribute("aria-sort", field !== sorted ? "none" : direction > 0 ? "ascending" : "descending"));
    document.getElementById("shown").textContent = `${rows.length} of ${ops.length} ops`;
    scroller.scrollTop = 0;
    draw();
  }

  for (const [field, width] of columns) {
    add(add(head, "th", { style: `width:${width}%` }), "button", {}, field).addEventListener("click", () => {
      direction = sorted === field ? -direction : field === "local" || field === "accumulated" ? -1 : 1;
      sorted = field;
      update();
    });
  }
  scroller.addEventListener("scroll", draw);
  filter.addEventListener("input", update);
  everything.addEventListener("change", update);
  update();
}

drawPlot(document.getElementById("plot"));
document.querySelectorAll("svg.graph").forEach(drawGraph);
document.querySelectorAll("svg.histogram").forEach(drawHistogram);
setUpTable();
