// Keeps the page current by fetching it again. The server renders, and escapes, everything.
/* global Idiomorph */
"use strict";

const REFRESH_MS = 2000;
const PATIENCE_MS = 20000;
const ZONE_COOKIE = "nodelife-tz";
const header = document.querySelector("header");
const warnings = document.getElementById("warnings");
const main = document.querySelector("main");
const pulse = document.getElementById("pulse");
const outage = document.getElementById("outage");
const isLive = "live" in main.dataset;

// The server reads and writes every time, so it has to know the zone. True if this page was made for another.
function learnZone() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const cookie = `${ZONE_COOKIE}=${encodeURIComponent(zone)}`;
  const isStored = () => document.cookie.split("; ").includes(cookie);
  if (isStored()) return false;
  document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
  return isStored() && zone !== document.body.dataset.zone && !new URLSearchParams(location.search).get("tz");
}

function showPulse(label, tone) {
  pulse.textContent = `${label} · ${warnings.dataset.at.slice(11)} ${document.body.dataset.zone}`;
  pulse.className = `dot ${tone}`;
}

function showLiveness(isPaused) {
  if (!("watched" in warnings.dataset)) return showPulse("Not live", "stuck");
  if (isPaused) return showPulse("Paused", "held");
  showPulse(isLive ? "Live" : "Recording", warnings.children.length ? "held" : "in-service");
}

function isSelecting() {
  const selection = getSelection();
  return !selection.isCollapsed && main.contains(selection.anchorNode);
}

async function fetchPage() {
  const response = await fetch(isLive ? location.href : document.body.dataset.pulse, {
    headers: { Accept: "text/html" },
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.status === 401) throw new Error("The token has changed; open the new link.");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error(page.querySelector("main")?.textContent.trim() ?? `Error ${response.status}.`);
  return page;
}

// Where each row on the screen is. Their ids tie them to the same rows of the next page.
function places() {
  const rows = [...main.querySelectorAll("[id]")].filter((row) => !row.querySelector("[id]"));
  const boxes = rows.map((row) => [row, row.getBoundingClientRect()]);
  return boxes.filter(([, box]) => box.bottom > header.offsetHeight && box.top < innerHeight);
}

// Follows most of the rows, and not one that has gone elsewhere in the list. At the top, new rows come into view.
function keepingPlace(change) {
  const before = scrollY > 0 ? places() : [];
  const focused = document.activeElement;
  const target = focused?.pathname;
  change();
  const moves = before.filter(([row]) => row.isConnected).map(([row, box]) => row.getBoundingClientRect().top - box.top);
  if (moves.length) scrollBy(0, moves.sort((a, b) => a - b)[moves.length >> 1]);
  // Enter must never open something other than what was chosen.
  if (focused?.pathname !== target) focused.blur();
  else if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

async function refresh() {
  try {
    const page = await fetchPage();
    // A change could spoil a selection that someone is about to copy.
    const isPaused = isLive && isSelecting();
    keepingPlace(() => {
      outage.hidden = true;
      Idiomorph.morph(warnings, page.getElementById("warnings"));
      if (!isLive || isPaused) return;
      Idiomorph.morph(main, page.querySelector("main"));
      document.title = page.title;
    });
    showLiveness(isPaused);
  } catch (error) {
    outage.textContent = `Not live: this is how things stood at ${main.dataset.at}. ${error.message}`;
    outage.hidden = false;
    showPulse("Not live", "stuck");
  }
}

async function keepCurrent() {
  showLiveness(false);
  for (;;) {
    // A hidden tab goes on, slowly, because its title counts what needs a person.
    await new Promise((wake) => {
      setTimeout(wake, document.hidden ? 15 * REFRESH_MS : REFRESH_MS);
      document.onvisibilitychange = wake;
    });
    await refresh();
  }
}

// Blank fields stay out of the URL, which people share.
document.querySelector("form")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value.trim()) formData.delete(name);
});

new ResizeObserver(() => document.documentElement.style.setProperty("--header", `${header.offsetHeight}px`)).observe(header);

if (learnZone()) location.reload();
else keepCurrent();
