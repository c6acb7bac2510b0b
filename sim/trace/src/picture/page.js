"use strict";
const AXIS = 24, LANE = 44, BAR = 22, MARGIN = 14, MOST_ARROWS = 1500;
const WAIT = 1, IMPLIED = 2, CRITICAL = 4, ERROR = 8, WARNING = 16;
const byId = id => document.getElementById(id);
const [chart, canvas, tip] = ["chart", "canvas", "tip"].map(byId);
const context = canvas.getContext("2d");
const data = JSON.parse(byId("data").textContent);

const steps = [];
for (let at = 0; at < data.steps.length; at += 6) {
  const [lane, start, end, line, flags, source] = data.steps.slice(at, at + 6);
  steps.push({ lane, start, end, line, flags, source: steps[source] });
}
const lanes = Array.from(byId("lanes").children, label => ({ name: label.textContent, steps: [] }));
for (const step of steps) lanes[step.lane].steps.push(step);
for (const lane of lanes) {
  lane.steps.sort((a, b) => a.start - b.start);
  // Branches of a graph can overlap in one lane, so searches use the latest end so far.
  let reach = 0;
  for (const step of lane.steps) step.reach = reach = Math.max(reach, step.end);
}
const makespan = steps.reduce((latest, step) => Math.max(latest, step.end), 0);
const whole = Math.max(makespan, 1000);

let from = 0, span = whole, width = 0, height = 0, chosen = [], queued = false;
const xOf = time => MARGIN + (time - from) / span * (width - 2 * MARGIN);
const timeOf = x => from + (x - MARGIN) / (width - 2 * MARGIN) * span;
const yOf = lane => AXIS + (lane + 0.5) * LANE - chart.scrollTop;

function duration(ns, precision = ns / 1000) {
  const [scale, unit] = ns >= 1e9 ? [1e9, "s"] : ns >= 1e6 ? [1e6, "ms"] : ns >= 1e3 ? [1e3, "µs"] : [1, "ns"];
  const digits = Math.ceil(Math.log10(scale / Math.max(precision, 1)));
  return `${+(ns / scale).toFixed(Math.max(digits, 0))} ${unit}`;
}

/** The steps of a lane that touch the pixels from `left` to `right`. */
function between(lane, left, right) {
  const [early, late] = [timeOf(left), timeOf(right)];
  const firstThat = test => {
    let low = 0, high = lane.steps.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (test(lane.steps[middle])) high = middle; else low = middle + 1;
    }
    return low;
  };
  const near = lane.steps.slice(firstThat(step => step.reach >= early), firstThat(step => step.start > late));
  return near.filter(step => step.end >= early);
}

const styleOf = ({ flags }) =>
  flags & ERROR ? "error" : flags & WARNING ? "warning" : flags & WAIT ? "wait" : flags & CRITICAL ? "critical" : "work";

function drawLane(visible, y, colour) {
  // Findings go last, so that they show however far the view is zoomed out.
  for (const style of ["wait", "work", "critical", "warning", "error"]) {
    let painted = -Infinity;
    for (const step of visible) {
      if (styleOf(step) !== style) continue;
      const left = Math.max(xOf(step.start), -9), right = Math.min(xOf(step.end), width + 9);
      const flagged = step.flags & (ERROR | WARNING), thin = step.flags & WAIT;
      const length = Math.max(right - left - 1, flagged ? 4 : step.start === step.end && !thin ? 2 : 1);
      if (left + length < painted + 0.5 || (thin && !flagged && right === left)) continue;
      painted = left + length;
      const tall = thin && (length > 4 || !flagged) ? 4 : step.start === step.end ? BAR + 8 : BAR;
      context.fillStyle = colour[style];
      context.fillRect(left, y - tall / 2, length, tall);
      if (flagged && step.flags & CRITICAL) {
        context.fillStyle = colour.critical;
        context.fillRect(left, y + BAR / 2 - 3, length, 3);
      }
      if (!thin && length > 24) drawLabel(step, left, length, y, style === "critical" || style === "error" ? "#fff" : colour.ink);
    }
  }
}

function drawLabel(step, left, length, y, ink) {
  context.save();
  context.beginPath();
  context.rect(left, y - BAR / 2, length - 3, BAR);
  context.clip();
  context.fillStyle = ink;
  context.fillText(data.lines[step.line][0], Math.max(left, 0) + 5, y);
  context.restore();
}

function drawArrow(step, colour) {
  const down = Math.sign(step.lane - step.source.lane);
  const x0 = Math.max(xOf(step.source.end), -1e4), y0 = yOf(step.source.lane) + down * BAR / 2;
  const x1 = xOf(step.end), y1 = yOf(step.lane) - down * BAR / 2, angle = Math.atan2(y1 - y0, x1 - x0);
  context.strokeStyle = context.fillStyle = colour[styleOf(step) === "wait" ? "arrow" : styleOf(step)];
  context.lineWidth = step.flags & CRITICAL ? 2 : 1;
  context.setLineDash(step.flags & IMPLIED ? [3, 3] : []);
  context.beginPath();
  context.moveTo(x0, y0);
  context.lineTo(x1, y1);
  context.stroke();
  context.beginPath();
  context.moveTo(x1, y1);
  for (const side of [-0.45, 0.45]) context.lineTo(x1 - 8 * Math.cos(angle + side), y1 - 8 * Math.sin(angle + side));
  context.fill();
}

function drawAxis(colour) {
  const rough = span / (width / 130), power = 10 ** Math.floor(Math.log10(rough));
  const gap = Math.max(1, power * [1, 2, 5, 10].find(factor => power * factor >= rough));
  context.fillStyle = colour.paper;
  context.fillRect(0, 0, width, AXIS);
  for (let tick = 0, time = Math.ceil(from / gap) * gap; time <= from + span && tick < 100; tick++, time += gap) {
    context.fillStyle = colour.rule;
    context.fillRect(Math.round(xOf(time)), 4, 1, AXIS - 4);
    context.fillStyle = colour.faint;
    context.fillText(duration(time, gap), xOf(time) + 4, AXIS / 2);
  }
}

function draw() {
  queued = false;
  const computed = getComputedStyle(canvas), colour = {};
  for (const name of "paper stripe ink faint rule work critical wait arrow error warning".split(" ")) {
    colour[name] = computed.getPropertyValue(`--${name}`);
  }
  height = Math.min(AXIS + lanes.length * LANE, Math.floor(innerHeight * 0.6) - 2);
  canvas.style.height = `${height}px`;
  width = canvas.clientWidth;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px system-ui, sans-serif";
  context.textBaseline = "middle";
  const waits = [], first = Math.floor(chart.scrollTop / LANE);
  for (let index = first; index < lanes.length && yOf(index) - LANE / 2 < height; index++) {
    context.fillStyle = index % 2 ? colour.stripe : colour.paper;
    context.fillRect(0, yOf(index) - LANE / 2, width, LANE);
    const visible = between(lanes[index], -4, width);
    drawLane(visible, yOf(index), colour);
    for (const step of visible) if (step.source && step.source.lane !== step.lane) waits.push(step);
  }
  const crowded = waits.length > MOST_ARROWS;
  if (!crowded) waits.forEach(step => drawArrow(step, colour));
  context.setLineDash([]);
  context.strokeStyle = colour.ink;
  context.lineWidth = 2;
  for (const { start, end, lane } of chosen) {
    context.strokeRect(xOf(start) - 2, yOf(lane) - BAR / 2 - 2, Math.max(xOf(end) - xOf(start), 4) + 3, BAR + 4);
  }
  drawAxis(colour);
  byId("hint").textContent = crowded ? `Zoom in to see the arrows of ${waits.length} waits` : "Scroll to zoom, drag to pan";
}

function redraw() {
  if (!queued) requestAnimationFrame(draw);
  queued = true;
}

function show(start, length) {
  span = Math.min(Math.max(length, 10, whole * 1e-12), whole);
  from = Math.min(Math.max(start, 0), whole - span);
  tip.hidden = true;
  redraw();
}

function zoom(factor, x = width / 2) {
  const pivot = timeOf(x), length = Math.min(Math.max(span * factor, 10), whole);
  show(pivot - (pivot - from) * length / span, length);
}

/** Says what is under the pointer. Names go in as text, never as markup. */
function describe(event) {
  const lane = lanes[Math.floor((event.offsetY + chart.scrollTop - AXIS) / LANE)];
  const near = lane && event.offsetY > AXIS ? between(lane, event.offsetX - 3, event.offsetX + 3) : [];
  const shown = [...near.filter(step => step.flags & ERROR), ...near.filter(step => !(step.flags & ERROR))].slice(0, 4);
  const add = (className, text) => {
    const textContent = text.length > 600 ? `${text.slice(0, 600)}…` : text;
    tip.append(Object.assign(document.createElement("div"), { className, textContent }));
  };
  tip.replaceChildren();
  for (const step of shown) {
    const [title, source, findings] = data.lines[step.line];
    const time = `at ${duration(step.start, 1)}${step.end > step.start ? ` for ${duration(step.end - step.start)}` : ""}`;
    add("title", `${step.flags & IMPLIED ? "implied wait" : title} on ${lane.name}, ${time}${step.flags & CRITICAL ? ", critical" : ""}`);
    add("source", `line ${step.line}: ${source}`);
    if (step.source) add("source", `follows line ${step.source.line}: ${data.lines[step.source.line][1]}`);
    for (const [kind, severity, message] of findings.map(index => data.findings[index])) add(severity, `${kind}: ${message}`);
  }
  if (near.length > shown.length) add("title", `and ${near.length - shown.length} more here`);
  tip.hidden = !shown.length;
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 8))}px`;
}

/** Brings the first run of each of a finding's lines into view. */
function reveal(article) {
  const wanted = new Set(data.findings[article.dataset.finding][3]);
  chosen = steps.filter(step => !(step.flags & IMPLIED) && wanted.delete(step.line)).slice(0, 100);
  if (!chosen.length) return redraw();
  const start = Math.min(...chosen.map(step => step.start)), end = Math.max(...chosen.map(step => step.end));
  const room = Math.max(2 * (end - start), 4000);
  chart.scrollTop = Math.min(...chosen.map(step => step.lane)) * LANE;
  show(start - room, end - start + 2 * room);
}

let grabbed = null;
canvas.onpointerdown = event => {
  grabbed = timeOf(event.offsetX);
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointerup = canvas.onpointercancel = () => { grabbed = null; };
canvas.onpointermove = event => grabbed === null ? describe(event) : show(from + grabbed - timeOf(event.offsetX), span);
canvas.onpointerleave = () => { tip.hidden = true; };
canvas.addEventListener("wheel", event => {
  event.preventDefault();
  if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(from + event.deltaX / width * span, span);
  else zoom(Math.exp(event.deltaY * (event.deltaMode ? 0.1 : 0.004)), event.offsetX);
}, { passive: false });
const actions = {
  "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), "0": () => show(0, whole),
  ArrowLeft: () => show(from - span / 5, span), ArrowRight: () => show(from + span / 5, span),
};
onkeydown = event => { if (!event.ctrlKey && !event.metaKey && !event.altKey) actions[event.key]?.(); };
for (const [id, key] of [["in", "+"], ["out", "-"], ["fit", "0"]]) byId(id).onclick = actions[key];
for (const article of document.querySelectorAll("article")) {
  article.onclick = () => reveal(article);
  article.onkeydown = event => { if (event.key === "Enter") reveal(article); };
}
chart.onscroll = onresize = matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
byId("makespan").textContent = `${duration(makespan)} in all`;
draw();
