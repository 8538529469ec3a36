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

for (const input of document.querySelectorAll(".tools input")) {
  const table = input.closest(".table");
  const count = table.querySelector("output");
  const all = count.value;
  input.hidden = false;
  input.addEventListener("input", () => {
    const wanted = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    let shown = 0;
    for (const row of table.querySelectorAll("tbody tr")) {
      const text = [...row.querySelectorAll(".text")].map((cell) => cell.textContent).join(" ");
      row.hidden = !wanted.every((word) => text.toLowerCase().includes(word));
      shown += !row.hidden;
    }
    const matches = `${shown.toLocaleString("en")} of ${all}, filtered by “${input.value}”`;
    count.value = wanted.length ? matches : all;
    table.querySelector(".scroll").scrollTop = 0;
  });
}

for (const hint of document.querySelectorAll(".sideways")) {
  const box = hint.nextElementSibling;
  new ResizeObserver(() => (hint.hidden = box.scrollWidth <= box.clientWidth)).observe(box);
}

const readablePlots = new WeakSet();

function makeReadable(plot) {
  if (readablePlots.has(plot)) return;
  readablePlots.add(plot);
  const [pointer, output] = plot.querySelectorAll(".pointer, output");
  const upright = plot.closest(".by-time") ? 0 : 1;
  const show = (event) => {
    const readings = JSON.parse(plot.dataset.readings); // which a live page renews
    if (!readings.length) return;
    const box = plot.getBoundingClientRect();
    const x = (100 * (event.clientX - box.left)) / box.width;
    const y = (100 * (event.clientY - box.top)) / box.height;
    const distance = (reading) => Math.hypot(reading[0] - x, upright * (reading[1] - y));
    const [left, top, text] = readings.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    Object.assign(pointer.style, { left: `${left}%`, top: `${top}%` });
    output.value = text;
    output.className = top < 50 ? "below" : "";
    pointer.hidden = output.hidden = false;
  };
  plot.addEventListener("pointermove", show);
  plot.addEventListener("pointerdown", show);
  // A finger leaves as it lifts, before the values can be read.
  plot.addEventListener("mouseleave", () => (pointer.hidden = output.hidden = true));
}

document.querySelectorAll(".plot").forEach(makeReadable);
