const words = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

  const body = heading.closest("table").tBodies[0];
  const rows = [...body.rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, key: cell.dataset.key, text: cell.textContent };
  });
  // NaN, and text among numbers, go last in either direction.
  rows.sort((a, b) =>
    a.key || b.key
      ? isNaN(a.key) - isNaN(b.key) || sign * (a.key - b.key)
      : sign * words.compare(a.text, b.text),
  );
  body.replaceChildren(...rows.map(({ row }) => row));
  heading.closest(".scroll").scrollTop = 0;
}

for (const heading of document.querySelectorAll("table.sortable th")) {
  heading.addEventListener("click", () => sortBy(heading));
}

const simplified = (text) => text.normalize().toLowerCase().trim().split(/\s+/).join(" ");

// Whether a cell shows this very name. A long one is shown as its two ends and a digest.
function isNamed(cell, name) {
  const [, head, tail] = cell.match(/^(.+)…(.+) #[0-9a-f]{10}$/) ?? [];
  return cell === name || (head !== undefined && name.startsWith(head) && name.endsWith(tail));
}

// 0 if the row has the very name, 1 if it holds the phrase, 2 if it holds each word, and else 3.
function matchRank(row, wanted) {
  const cells = [...row.querySelectorAll(".text")].map((cell) => simplified(cell.textContent));
  const text = cells.join(" ");
  if (!wanted || cells.some((cell) => isNamed(cell, wanted))) return 0;
  if (text.includes(wanted)) return 1;
  return wanted.split(" ").every((word) => text.includes(word)) ? 2 : 3;
}

for (const input of document.querySelectorAll(".tools input")) {
  const table = input.closest(".table");
  const [count, body] = table.querySelectorAll("output, tbody");
  const all = count.value;
  let rows = [...body.rows]; // in the order that they have without a filter
  table.querySelector("thead").addEventListener("click", () => (rows = [...body.rows]));
  input.hidden = false;
  input.addEventListener("input", () => {
    const wanted = simplified(input.value);
    const byRank = [[], [], [], []];
    for (const row of rows) {
      const rank = matchRank(row, wanted);
      row.hidden = rank === 3;
      byRank[rank].push(row);
    }
    body.replaceChildren(...byRank.flat());
    const shown = rows.length - byRank[3].length;
    const matches = `${shown.toLocaleString("en")} of ${all}, filtered by “${input.value}”`;
    count.value = wanted ? matches : all;
    table.querySelector(".scroll").scrollTop = 0;
  });
}

for (const hint of document.querySelectorAll(".sideways")) {
  const box = hint.nextElementSibling;
  new ResizeObserver(() => (hint.hidden = box.scrollWidth <= box.clientWidth)).observe(box);
}

const MOVES = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };
const readablePlots = new WeakSet();

function makeReadable(plot) {
  if (readablePlots.has(plot)) return;
  readablePlots.add(plot);
  const [pointer, output] = plot.querySelectorAll(".pointer, output");
  const upright = plot.closest(".by-time") ? 0 : 1;
  const readings = () => JSON.parse(plot.dataset.readings); // which a live page renews
  let place = -1; // of the reading that was shown last
  const show = (all, wanted) => {
    if (!all.length) return;
    place = Math.max(0, Math.min(wanted, all.length - 1));
    const [left, top, text] = all[place];
    Object.assign(pointer.style, { left: `${left}%`, top: `${top}%` });
    output.value = text;
    output.className = top < 50 ? "below" : "";
    pointer.hidden = output.hidden = false;
  };
  const showNearest = (event) => {
    const box = plot.getBoundingClientRect();
    const x = (100 * (event.clientX - box.left)) / box.width;
    const y = (100 * (event.clientY - box.top)) / box.height;
    const all = readings();
    const distances = all.map(([left, top]) => Math.hypot(left - x, upright * (top - y)));
    show(all, distances.indexOf(Math.min(...distances)));
  };
  const hide = () => (pointer.hidden = output.hidden = true);
  plot.addEventListener("pointermove", showNearest);
  plot.addEventListener("pointerdown", showNearest);
  // A finger leaves as it lifts, before the values can be read.
  plot.addEventListener("mouseleave", hide);
  plot.addEventListener("focus", () => show(readings(), place));
  plot.addEventListener("blur", hide);
  plot.addEventListener("keydown", (event) => {
    if (event.key === "Escape") hide();
    if (!(event.key in MOVES) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    show(readings(), place + MOVES[event.key]);
  });
}

document.querySelectorAll(".plot").forEach(makeReadable);
