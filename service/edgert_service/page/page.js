"use strict";

const element = (id) => document.getElementById(id);
const PATIENCE_MS = 5000;
let shownEvents;

function showState(state, reason) {
  document.body.dataset.state = state;
  element("state").textContent = reason ? `${state}: ${reason}` : state;
}

// Names only ever reach the page as textContent.
function child(parent, tag, className, text) {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function showEvents(events) {
  const serialised = JSON.stringify(events);
  if (serialised === shownEvents) return;
  shownEvents = serialised;
  element("none").hidden = events.length > 0;
  element("events").replaceChildren();
  for (const event of events) {
    const row = child(element("events"), "li", event.event_type, "");
    child(row, "bdi", "name", event.reason ? `unclear: ${event.reason}` : event.name);
    child(row, "span", "score", event.name === "unknown" ? "" : event.score.toFixed(2));
    child(row, "time", "", new Date(event.time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }));
  }
}

async function refreshStatus() {
  // The address is rebuilt because fetch refuses one that carries the password with which the page was opened.
  const address = new URL("status.json", location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) return showState("wrong token", "reload the page to give the new one");
  const status = await response.json();
  document.title = `${status.camera} · edgert`;
  element("camera").textContent = status.camera;
  element("fps").textContent = `${status.fps.toFixed(1)} fps`;
  element("analysis").textContent = `${status.analysis_ms.toFixed(1)} ms`;
  element("mqtt").textContent = status.mqtt === null ? "off" : status.mqtt ? "connected" : "no broker";
  showState(status.state, status.reason);
  showEvents(status.events);
}

async function refreshPicture() {
  const picture = element("picture");
  picture.src = `picture.jpg?${Date.now()}`;
  await Promise.race([picture.decode(), new Promise((_, reject) => setTimeout(reject, PATIENCE_MS))]);
  picture.hidden = false;
}

// A request starts only when the last has finished, so a slow link gets fewer pictures and never older ones.
async function repeat(refresh, pause, onFailure) {
  for (;;) {
    if (!document.hidden) await refresh().catch(onFailure);
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

repeat(refreshStatus, 500, () => showState("service unreachable"));
repeat(refreshPicture, 80, () => (element("picture").hidden = true));
