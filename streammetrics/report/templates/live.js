// A refresh changes only what differs, so the reader's selection, focus and scrolling stay.

// What tells an element from its siblings: its ID, its link, or the name with which it begins.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const name = node.querySelector(":scope > :is(dt, td, b, figcaption)")?.textContent;
  return `${node.nodeName} ${node.id || node.getAttribute("href") || name || ""}`;
}

function updateText(old, text) {
  const [before, most] = [old.data, Math.min(old.length, text.length)];
  let head = 0;
  let tail = 0;
  while (head < most && before[head] === text[head]) head++;
  while (head + tail < most && before.at(-1 - tail) === text.at(-1 - tail)) tail++;
  // Inserting before deleting keeps a selection of the changed part around its new text.
  old.insertData(head, text.slice(head, text.length - tail));
  old.deleteData(text.length - tail, before.length - head - tail);
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) return updateText(old, fresh.data);
  if (old.matches(".pointer, .plot output")) return; // They show what the reader points at.
  if (old.matches("details")) fresh.open = old.open; // Examples stay as the reader left them.
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  // Moving a node would take the focus from it, so nodes are only kept, added or removed.
  const left = [...old.childNodes];
  const keys = left.map(keyOf);
  let next = 0;
  for (const child of [...fresh.childNodes]) {
    const place = keys.indexOf(keyOf(child), next);
    if (place < 0 || (place > next && child.nodeType === Node.TEXT_NODE)) {
      old.insertBefore(child, left[next] ?? null);
    } else {
      while (next < place) left[next++].remove();
      update(left[next++], child);
    }
  }
  while (next < left.length) left[next++].remove();
}

let timer;
let latestRequest = 0;

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  const fresh = await fetch(location.href, { signal: AbortSignal.timeout(30000) })
    .then((answer) => answer.text())
    .then((text) => new DOMParser().parseFromString(text, "text/html"))
    .catch(() => null);
  if (request !== latestRequest) return; // The reader has chosen another view meanwhile.
  timer = setTimeout(refresh, 3000);
  if (fresh?.querySelector("#status")) {
    update(document.querySelector("main"), fresh.querySelector("main"));
    document.title = fresh.title;
    document.querySelectorAll(".plot").forEach(makeReadable);
  } else {
    document.querySelector("#status").hidden = true;
    document.querySelector("#silent").hidden = false;
    document.title = document.querySelector("#silent b").textContent;
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest(".choices a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", link.href);
  refresh();
});

timer = setTimeout(refresh, 3000);
