for (const heading of document.querySelectorAll("table.sortable th")) {
  heading.addEventListener("click", () => {
    const rising = heading.getAttribute("aria-sort") !== "ascending";
    for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", rising ? "ascending" : "descending");

    const body = heading.closest("table").tBodies[0];
    const words = new Intl.Collator(undefined, { numeric: true });
    const rows = [...body.rows].map((row) => ({ row, cell: row.cells[heading.cellIndex] }));
    rows.sort(({ cell: a }, { cell: b }) => {
      const sign = rising ? 1 : -1;
      if (!a.dataset.key) return sign * words.compare(a.textContent, b.textContent);
      // NaN goes last in either direction.
      return isNaN(a.dataset.key) - isNaN(b.dataset.key) || sign * (a.dataset.key - b.dataset.key);
    });
    body.append(...rows.map(({ row }) => row));
  });
}
