"use strict";
// Names come from users' files, so they reach the page only as text.
const $ = id => document.getElementById(id);
const {run, tasks: records} = JSON.parse($("data").textContent);
const tasks = records.map(([start, length, worker, stage, batch, phase, helper, transfer]) => ({
  start, end: start + length, worker, batch, phase, helper,
  stage: transfer ? asStage(transfer, run.stages[stage].layer) : run.stages[stage]}));
const workers = run.phases.prefill.workers.map(({name}) => ({name, tasks: []}));
for (const task of tasks) workers[task.worker].tasks.push(task);
for (const worker of workers) {
  worker.tasks.sort((a, b) => a.start - b.start);
  let reach = 0;
  for (const task of worker.tasks) task.reach = reach = Math.max(reach, task.end);
}

function asStage([name, expert, bytes, warms], layer) {
  const op = `${bytes} bytes of expert ${expert}${warms ? ", prefetched" : ""}`;
  return {name, op, layer, colour: run.transfer_colour};
}

function add(parent, tag, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

function duration(nanoseconds, digits = 3) {
  const [unit, name] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([u]) => nanoseconds >= u) ?? [1, "ns"];
  return `${Number((nanoseconds / unit).toPrecision(digits))} ${name}`;
}

const time = seconds => duration(seconds * 1e9);
const percent = share => `${(100 * share).toFixed(1)}%`;

function surface(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  pen.fillStyle = getComputedStyle(canvas).color;
  return pen;
}

function showTips(canvas, describe) {
  canvas.addEventListener("pointermove", event => {
    const text = describe(event.offsetX, event.offsetY), tip = $("tip");
    tip.hidden = !text;
    tip.textContent = text;
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 16}px`;
  });
  canvas.addEventListener("pointerleave", () => { $("tip").hidden = true; });
}

// ---- The timeline ----

const timeline = $("timeline"), MARGIN = 96, AXIS = 26;
const ROW = Math.max(16, Math.min(56, 480 / workers.length));
const total = Math.max(1, ...workers.map(worker => worker.tasks.at(-1)?.reach ?? 0));
const view = {start: 0, length: total};
const perPixel = () => view.length / Math.max(1, timeline.clientWidth - MARGIN);
const timeAt = x => view.start + (x - MARGIN) * perPixel();

// The index of a worker's first task that has not ended by then.
function firstAfter(list, moment) {
  let low = 0, high = list.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (list[middle].reach <= moment) low = middle + 1; else high = middle;
  }
  return low;
}

// Prefill is warm and decode is cool. Neighbouring batches differ, by the golden ratio.
function batchColour({batch, phase}) {
  const shade = batch * 0.618 % 1;
  return `hsl(${(phase ? 170 : -15) + 70 * shade} 70% ${32 + 18 * shade}%)`;
}

function describeBatch(number) {
  const {phase, rows, segments} = run.batches[number], MOST = 6;
  const lines = segments.slice(0, MOST).map(({request, position, rows}) =>
    `  request ${request}, ${rows > 1 ? `positions ${position} to ${position + rows - 1}` : `position ${position}`}`);
  if (segments.length > MOST) lines.push(`  and ${segments.length - MOST} more`);
  return [`${phase} batch ${number}, ${rows} ${rows > 1 ? "rows" : "row"}`, ...lines].join("\n");
}

// After each task it seeks the next pixel, so the cost follows the width and not the task count.
function drawWorker(pen, list, top) {
  const step = perPixel(), end = view.start + view.length;
  for (let i = firstAfter(list, view.start); i < list.length && list[i].start < end;) {
    const task = list[i], from = Math.max(task.start, view.start);
    const x = MARGIN + (from - view.start) / step, width = (Math.min(task.end, end) - from) / step;
    pen.fillStyle = $("by-batch").checked ? batchColour(task) : task.stage.colour;
    pen.globalAlpha = task.helper ? 0.6 : 1;
    pen.fillRect(x, top + 2, Math.max(width, 1), ROW - 4);
    pen.globalAlpha = 1;
    const label = task.stage.name + (task.stage.layer < 0 ? "" : ` ${task.stage.layer}`);
    if (width > 30 && pen.measureText(label).width + 8 < width) {
      pen.fillStyle = task.helper ? getComputedStyle(timeline).color : "white";
      pen.fillText(label, x + 4, top + ROW / 2);
    }
    i = Math.max(i + 1, firstAfter(list, from + step));
  }
}

function drawTimeline() {
  const pen = surface(timeline, AXIS + ROW * workers.length + 6), step = perPixel();
  const power = 10 ** Math.floor(Math.log10(110 * step));
  const tick = [1, 2, 5, 10].map(n => n * power).find(n => n >= 110 * step);
  for (let at = Math.ceil(view.start / tick) * tick; at < view.start + view.length; at += tick) {
    const x = MARGIN + (at - view.start) / step;
    pen.fillRect(x, AXIS - 8, 1, 8);
    pen.fillText(duration(at, 12), x + 3, AXIS - 12);
  }
  workers.forEach(({name}, row) => pen.fillText(name, 0, AXIS + ROW * (row + 0.5), MARGIN - 6));
  workers.forEach((worker, row) => drawWorker(pen, worker.tasks, AXIS + ROW * row));
}

function show(start, length) {
  view.length = Math.min(Math.max(length, 1000), total);
  view.start = Math.min(Math.max(start, 0), total - view.length);
  drawTimeline();
}

function zoom(factor, centre) {
  show(centre - (centre - view.start) * factor, view.length * factor);
}

function showTasks(matches) {
  const chosen = tasks.filter(task => task.batch === $("batch").valueAsNumber && matches(task));
  if (!chosen.length) return;
  const start = chosen.reduce((least, task) => Math.min(least, task.start), Infinity);
  show(start, chosen.reduce((most, task) => Math.max(most, task.end), 0) - start);
}

$("by-batch").onchange = drawTimeline;
$("all").onclick = () => show(0, total);
$("show-batch").onclick = () => showTasks(() => true);
$("show-layer").onclick = () => showTasks(({stage: {layer}}) =>
  layer >= $("layer").valueAsNumber && layer < $("layer").valueAsNumber + 3);
timeline.addEventListener("wheel", event => {
  event.preventDefault();
  zoom(Math.exp(event.deltaY * (event.deltaMode ? 0.06 : 0.003)), timeAt(event.offsetX));
}, {passive: false});
timeline.onpointerdown = event => timeline.setPointerCapture(event.pointerId);
timeline.onpointermove = event => {
  if (event.buttons) show(view.start - event.movementX * perPixel(), view.length);
};
timeline.onkeydown = ({key}) => {
  const factor = {"+": 0.5, "=": 0.5, "-": 2}[key], move = {ArrowLeft: -0.2, ArrowRight: 0.2}[key];
  if (factor) zoom(factor, view.start + view.length / 2);
  if (move) show(view.start + move * view.length, view.length);
};
showTips(timeline, (x, y) => {
  const list = workers[Math.floor((y - AXIS) / ROW)]?.tasks ?? [];
  const task = list[firstAfter(list, timeAt(x))];
  if (x < MARGIN || !task || task.start > timeAt(x + 1)) return "";
  const {name, op, layer} = task.stage;
  return `${name} (${op})${layer < 0 ? "" : `, layer ${layer}`}${task.helper ? ", a helper" : ""}\n` +
    `${duration(task.end - task.start)}\n${describeBatch(task.batch)}`;
});

// ---- The tables ----

function addTable(parent, rows, heading) {
  const table = add(parent, "table");
  for (const cells of heading ? [heading, ...rows] : rows) {
    const line = add(table, "tr");
    for (const cell of cells) add(line, cells === heading ? "th" : "td", cell);
  }
}

function addPhase(name, phase) {
  const section = add($("phases"), "section"), {layer_gaps: gaps, overlap} = phase;
  const [rate, unit] = name === "decode" ? ["gb_per_second", "GB/s"] : ["gmac_per_second", "GMAC/s"];
  add(section, "h2", `${name}: ${phase.tokens} tokens in ${time(phase.seconds)}`);
  addTable(section, phase.stages.map(stage => [stage.name, time(stage.seconds), percent(stage.share),
    stage[rate]?.toFixed(1) ?? "", time(stage.critical_seconds)]),
    ["stage", "time", "share", unit, "critical"]);
  addTable(section, [
    ["gap between layers", `median ${time(gaps.median_seconds)}, total ${time(gaps.total_seconds)}`],
    ["gaps inside layers", time(phase.inner_gap_seconds)],
    ["routed and shared together", `${time(overlap.seconds)}, in ${overlap.layers} of ${overlap.of_layers} layers`],
    ["critical path", time(phase.critical_path_seconds)],
    ["idle", phase.workers.map(worker => `${worker.name}: ${percent(worker.idle_share)}`).join(", ")],
  ]);
}

// ---- The heat map ----

const heat = $("heat"), CELL = 16;
const experts = Math.max(1, ...run.routers.map(({tokens}) => tokens.length));
const busiest = Math.max(1, ...run.routers.map(({tokens}) => Math.max(...tokens)));
const cellWidth = () => Math.min(48, (heat.clientWidth - MARGIN) / experts);

function drawHeat() {
  const pen = surface(heat, AXIS + CELL * run.routers.length), width = cellWidth();
  for (let expert = 0; expert < experts; expert += Math.ceil(36 / width))
    pen.fillText(expert, MARGIN + expert * width + 2, AXIS - 10);
  run.routers.forEach(({stage}, row) =>
    pen.fillText(`layer ${run.stages[stage].layer}`, 0, AXIS + CELL * (row + 0.5)));
  run.routers.forEach(({tokens}, row) => tokens.forEach((count, expert) => {
    pen.fillStyle = count ? `rgb(213 94 0 / ${0.08 + 0.92 * count / busiest})` : "#8881";
    pen.fillRect(MARGIN + expert * width, AXIS + CELL * row, width - (width > 4), CELL - 1);
  }));
}

showTips(heat, (x, y) => {
  const router = run.routers[Math.floor((y - AXIS) / CELL)];
  const expert = Math.floor((x - MARGIN) / cellWidth()), count = router?.tokens[expert];
  return count === undefined ? "" : `layer ${run.stages[router.stage].layer}, expert ${expert}: ${count} tokens`;
});

$("title").textContent = run.title ?? "moe-sched";
const {policy, graph, settings, options} = run.setup;
$("setup").textContent = [`policy ${policy}`, `graph ${graph}`, ...settings,
  ...Object.entries(options).map(option => option.join(" "))].join(", ");
$("scale").textContent = `The strongest colour is ${busiest} tokens.`;
for (const [op, colour] of new Map(run.stages.map(stage => [stage.op, stage.colour]))) {
  const entry = add($("legend"), "span");
  add(entry, "i").style.background = colour;
  entry.append(op);
}
add($("legend"), "span", `${tasks.length} tasks; helpers are paler`).className = "hint";
for (const [name, phase] of Object.entries(run.phases)) if (phase.batches) addPhase(name, phase);
onresize = () => { drawTimeline(); drawHeat(); };
onresize();
