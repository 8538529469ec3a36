async function refresh() {
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    document.querySelector("main").replaceChildren(...fresh.querySelector("main").childNodes);
    document.title = fresh.title;
    document.querySelectorAll(".plot").forEach(makeReadable);
  } catch {
    document.querySelector("#silent").hidden = false;
  }
  setTimeout(refresh, 3000);
}
setTimeout(refresh, 3000);
