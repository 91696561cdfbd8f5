// The review page. Text from the data reaches the document only through textContent.
"use strict";

const OVERSCAN_ROW_COUNT = 4;
const TIMELINE_BIN_PIXELS = 4;
const STORAGE_PREFIX = "movseg-scan:";
const CATEGORY_ORDER = ["person", "animal", "vehicle", "other", "undecided"];

const getElement = (id) => document.getElementById(id);
const { inputs, entries, csvHeader } = JSON.parse(getElement("data").textContent);
const list = getElement("list");
const player = getElement("player");
const rowHeight = parseFloat(getComputedStyle(list).getPropertyValue("--row-height"));
const renderedRows = new Map();
let visibleEntries = [];
let selectedIndex = 0;

function createElement(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// Decisions

function loadDecisions() {
  try {
    for (const entry of entries) entry.decision = localStorage.getItem(STORAGE_PREFIX + entry.key) ?? "";
  } catch {
    getElement("storage-warning").hidden = false;
  }
}

function setDecision(decision) {
  const entry = visibleEntries[selectedIndex];
  if (!entry) return;
  entry.decision = decision;
  try {
    if (decision) localStorage.setItem(STORAGE_PREFIX + entry.key, decision);
    else localStorage.removeItem(STORAGE_PREFIX + entry.key);
  } catch {
    getElement("storage-warning").hidden = false;
  }
  renderTotals();
  selectEntry(selectedIndex + (decision ? 1 : 0));
}

function downloadDecisions() {
  const lines = [csvHeader, ...entries.map((entry) => `${entry.csv},${entry.decision ?? ""}`)];
  const url = URL.createObjectURL(new Blob([lines.join("\r\n") + "\r\n"], { type: "text/csv" }));
  Object.assign(createElement("a"), { href: url, download: "decisions.csv" }).click();
  URL.revokeObjectURL(url);
}

// Formatting

function formatSeconds(seconds) {
  const tenths = Math.round(10 * seconds);
  const minutes = String(Math.floor(tenths / 600) % 60).padStart(2, "0");
  return `${Math.floor(tenths / 36000)}:${minutes}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

function formatCaptureTime(isoTime) {
  return isoTime.replace("T", " ").replace(/\.\d+/, "");
}

function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function formatTime(entry) {
  const parts = entry.captureTime ? [formatCaptureTime(entry.captureTime)] : [];
  if (!entry.undecidedReason) {
    parts.push(entry.files ? formatCount(entry.files.length, "still") : `at ${formatSeconds(entry.start)}`);
    parts.push(`${(entry.end - entry.start).toFixed(1)} s`);
  }
  return parts.join(" · ");
}

function formatCategories(entry) {
  if (entry.undecidedReason) return `undecided: ${entry.undecidedReason}`;
  const counts = Object.entries(entry.counts).map(([name, count]) => (count > 1 ? `${name} ×${count}` : name));
  return `${counts.join(", ")} · ${Math.round(100 * entry.confidence)}%`;
}

// The list, which holds only the rows in view

function createThumbnail(entry) {
  const thumbnail = createElement("div", "thumbnail");
  if (entry.thumbnail) thumbnail.append(Object.assign(createElement("img"), { src: entry.thumbnail, alt: "" }));
  for (const [category, ...boxXywh] of entry.boxes ?? []) {
    const [left, top, width, height] = boxXywh.map((fraction) => `${100 * fraction}%`);
    const box = Object.assign(createElement("div", `box ${category}`), { title: category });
    Object.assign(box.style, { left, top, width, height });
    thumbnail.append(box);
  }
  return thumbnail;
}

function createRow(entry, index) {
  const preview = createElement("div", "preview");
  preview.append(createThumbnail(entry));
  const details = createElement("div", "details");
  details.append(
    createElement("div", "name", entry.name),
    createElement("div", "time", formatTime(entry)),
    createElement("div", "categories", formatCategories(entry)),
  );
  const row = Object.assign(createElement("div"), { role: "option", title: entry.name });
  row.style.top = `${index * rowHeight}px`;
  row.append(preview, details, createElement("div", "decision"));
  row.addEventListener("click", () => selectEntry(index));
  row.addEventListener("dblclick", togglePlayback);
  return row;
}

function renderRows() {
  const start = Math.max(0, Math.floor(list.scrollTop / rowHeight) - OVERSCAN_ROW_COUNT);
  const stop = Math.ceil((list.scrollTop + list.clientHeight) / rowHeight) + OVERSCAN_ROW_COUNT;
  for (const [index, row] of renderedRows) {
    if (index < start || index >= stop) {
      row.remove();
      renderedRows.delete(index);
    }
  }
  for (let index = start; index < Math.min(stop, visibleEntries.length); index++) {
    const entry = visibleEntries[index];
    if (!renderedRows.has(index)) renderedRows.set(index, getElement("rows").appendChild(createRow(entry, index)));
    const row = renderedRows.get(index);
    row.className = `row ${entry.decision ?? ""}`;
    row.setAttribute("aria-selected", index === selectedIndex);
    row.lastChild.textContent = entry.decision ?? "";
  }
}

function renderTotals() {
  const undecidedCount = entries.filter((entry) => entry.undecidedReason).length;
  getElement("totals").textContent = [
    `${formatCount(entries.length - undecidedCount, "event")} in ${formatCount(inputs.length, "input")}`,
    `${undecidedCount.toLocaleString("en")} undecided`,
    `${visibleEntries.length.toLocaleString("en")} shown`,
    `${entries.filter((entry) => entry.decision).length.toLocaleString("en")} reviewed`,
  ].join(" · ");
}

function selectEntry(index) {
  selectedIndex = Math.max(0, Math.min(index, visibleEntries.length - 1));
  const top = selectedIndex * rowHeight;
  list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + rowHeight - list.clientHeight));
  renderRows();
  renderTimeline();
  const entry = visibleEntries[selectedIndex];
  showInPlayer(entry && createThumbnail(entry), entry?.undecidedReason ?? "");
  const items = (entry?.files ?? []).map(([name, url]) => {
    const item = createElement("li");
    item.append(Object.assign(createElement("a", "", name), { href: url, target: "_blank" }));
    return item;
  });
  getElement("files").replaceChildren(...items);
}

// Filters

function getCategories(entry) {
  return entry.undecidedReason ? ["undecided"] : Object.keys(entry.counts);
}

function populateFilters() {
  const categories = new Set(entries.flatMap(getCategories));
  for (const name of CATEGORY_ORDER) if (categories.has(name)) getElement("category").append(new Option(name));
  const directories = new Set();
  for (const { directory } of inputs) {
    const parts = directory.split("/");
    parts.forEach((_, index) => directories.add(parts.slice(0, index + 1).join("/")));
  }
  for (const name of [...directories].sort()) getElement("directory").append(new Option(name, name));
}

function applyFilters() {
  const [category, directory, decision] = ["category", "directory", "decision"].map((id) => getElement(id).value);
  const minPercent = getElement("confidence").valueAsNumber;
  getElement("confidence-text").textContent = `${minPercent}%`;
  visibleEntries = entries.filter(
    (entry) =>
      (!category || getCategories(entry).includes(category)) &&
      (!directory || `${inputs[entry.input].directory}/`.startsWith(`${directory}/`)) &&
      (!decision || (entry.decision || "unreviewed") === decision) &&
      (entry.undecidedReason || Math.round(100 * entry.confidence) >= minPercent),
  );
  renderedRows.clear();
  getElement("rows").replaceChildren();
  getElement("rows").style.height = `${visibleEntries.length * rowHeight}px`;
  renderTotals();
  selectEntry(0);
}

// The timeline: capture time if every event has one, or else the inputs end to end

function computeTimelineAxis() {
  const events = entries.filter((entry) => !entry.undecidedReason);
  const parseLocalSeconds = (isoTime) => Date.parse(`${isoTime.slice(0, 19)}Z`) / 1000;
  if (events.length && events.every((entry) => entry.captureTime)) {
    let [start, end] = [Infinity, -Infinity];
    for (const entry of events) {
      entry.position = parseLocalSeconds(entry.captureTime);
      const inputStart = entry.files ? entry.position : entry.position - entry.start;
      const inputSeconds = entry.files ? entry.end - entry.start : inputs[entry.input].endSeconds;
      [start, end] = [Math.min(start, inputStart), Math.max(end, inputStart + inputSeconds)];
    }
    const formatLabel = (seconds) => formatCaptureTime(new Date(1000 * seconds).toISOString().slice(0, 19));
    return { start, seconds: Math.max(end - start, 1), labels: [start, end].map(formatLabel) };
  }
  let seconds = 0;
  const offsets = inputs.map((input) => (seconds += input.endSeconds) - input.endSeconds);
  for (const entry of events) entry.position = offsets[entry.input] + entry.start;
  return { start: 0, seconds: Math.max(seconds, 1), labels: [0, seconds].map(formatSeconds) };
}

const timelineAxis = computeTimelineAxis();
const getTimelineFraction = (seconds) => (seconds - timelineAxis.start) / timelineAxis.seconds;

function renderTimeline() {
  const canvas = getElement("timeline-canvas");
  [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight];
  const counts = new Array(Math.max(1, Math.floor(canvas.width / TIMELINE_BIN_PIXELS))).fill(0);
  const getBin = (seconds) => Math.min(counts.length - 1, Math.floor(getTimelineFraction(seconds) * counts.length));
  for (const entry of visibleEntries) {
    if (entry.undecidedReason) continue;
    const lastBin = getBin(entry.position + entry.end - entry.start);
    for (let bin = getBin(entry.position); bin <= lastBin; bin++) counts[bin]++;
  }
  const context = canvas.getContext("2d");
  const binWidth = canvas.width / counts.length;
  const maxCount = Math.max(1, ...counts);
  context.fillStyle = getComputedStyle(canvas).color;
  counts.forEach((count, bin) => {
    const height = count && Math.max(3, (0.85 * canvas.height * count) / maxCount);
    context.fillRect(Math.floor(bin * binWidth), canvas.height - height, Math.ceil(binWidth), height);
  });
  const selected = visibleEntries[selectedIndex];
  if (selected && !selected.undecidedReason) {
    context.fillStyle = getComputedStyle(document.body).color;
    context.fillRect(Math.floor(getBin(selected.position) * binWidth), 0, 2, canvas.height);
  }
}

function selectNearestEvent(clickEvent) {
  const seconds = timelineAxis.start + (timelineAxis.seconds * clickEvent.offsetX) / clickEvent.target.clientWidth;
  let [nearestIndex, minDistance] = [selectedIndex, Infinity];
  visibleEntries.forEach((entry, index) => {
    const distance = Math.max(entry.position - seconds, seconds - (entry.position + entry.end - entry.start));
    if (distance < minDistance) [nearestIndex, minDistance] = [index, distance];
  });
  selectEntry(nearestIndex);
}

// Playback: the source, else the exported clip, else the strip of thumbnails

function showInPlayer(element, note) {
  player.querySelector("video")?.pause();
  player.replaceChildren(...(element ? [element] : []));
  getElement("player-note").textContent = note;
}

function playFirstSupported(entry, candidates) {
  const [candidate, ...fallbacks] = candidates;
  if (!candidate) {
    if (!entry.strip) return;
    const strip = Object.assign(createElement("img", "strip"), { src: entry.strip, alt: "Frames of the event" });
    showInPlayer(strip, entry.files ? "" : "This browser cannot play the video. --export clips writes one that it can.");
    return;
  }
  const video = Object.assign(createElement("video"), { controls: true, muted: true, src: candidate.url });
  const playFallback = () => video.isConnected && playFirstSupported(entry, fallbacks);
  video.addEventListener("error", playFallback);
  video.addEventListener("loadedmetadata", () => {
    if (!video.videoWidth) return playFallback(); // Only the audio codec is supported.
    video.currentTime = candidate.start;
    if (video.isConnected) video.play().catch(() => {}); // Selecting another event aborts the request.
  });
  video.addEventListener("timeupdate", function pauseAtEnd() {
    if (video.currentTime < candidate.end) return;
    video.pause();
    video.removeEventListener("timeupdate", pauseAtEnd);
  });
  showInPlayer(video, candidate.note);
}

function togglePlayback() {
  const entry = visibleEntries[selectedIndex];
  const video = player.querySelector("video");
  if (!entry) return;
  if (video && !video.paused) return video.pause();
  const { sourceUrl } = inputs[entry.input];
  const candidates = [
    { url: sourceUrl, start: entry.start ?? 0, end: entry.end ?? Infinity, note: "Playing the source." },
    { url: entry.clip, start: 0, end: Infinity, note: "Playing the exported clip." },
  ];
  playFirstSupported(entry, candidates.filter((candidate) => candidate.url));
}

// Input

const BUTTON_ACTIONS = {
  play: togglePlayback,
  accept: () => setDecision("accepted"),
  reject: () => setDecision("rejected"),
  clear: () => setDecision(""),
  download: downloadDecisions,
};
const KEY_ACTIONS = {
  " ": BUTTON_ACTIONS.play,
  a: BUTTON_ACTIONS.accept,
  r: BUTTON_ACTIONS.reject,
  u: BUTTON_ACTIONS.clear,
  j: () => selectEntry(selectedIndex + 1),
  k: () => selectEntry(selectedIndex - 1),
  arrowdown: () => selectEntry(selectedIndex + 1),
  arrowup: () => selectEntry(selectedIndex - 1),
  home: () => selectEntry(0),
  end: () => selectEntry(Infinity),
};

function handleKey(keyEvent) {
  const key = keyEvent.key.toLowerCase();
  const isControlKey = keyEvent.target.matches("select, input, button, video") && !/^[a-z]$/.test(key);
  if (keyEvent.ctrlKey || keyEvent.metaKey || keyEvent.altKey || isControlKey || !KEY_ACTIONS[key]) return;
  keyEvent.preventDefault();
  KEY_ACTIONS[key]();
}

for (const [id, action] of Object.entries(BUTTON_ACTIONS)) {
  getElement(id).addEventListener("click", () => {
    action();
    list.focus({ preventScroll: true });
  });
}
document.addEventListener("keydown", handleKey);
list.addEventListener("scroll", renderRows);
getElement("filters").addEventListener("input", applyFilters);
getElement("timeline-canvas").addEventListener("click", selectNearestEvent);
window.addEventListener("resize", () => {
  renderRows();
  renderTimeline();
});

[getElement("timeline-start").textContent, getElement("timeline-end").textContent] = timelineAxis.labels;
loadDecisions();
populateFilters();
applyFilters();
