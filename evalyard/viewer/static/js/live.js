// Follows the store: when it changes, this page is fetched again and, if it differs, swapped in.
{
  const { pulse, stamp: rendered } = document.currentScript.dataset;
  const FOCUSABLE = "a, button, input, select, summary";
  const PAUSE_MS = 1500;
  let stamp = rendered;
  const digestOf = (page) => page.querySelector("main").dataset.digest;
  let shown = digestOf(document);

  const [paused, offline] = ["paused", "offline"].map((id) => document.getElementById(id));
  const isSelecting = () => getSelection().type === "Range" && !document.activeElement.matches("input");

  // Keeps the reader's place: what is unfolded, what has the focus, and the caret.
  const swap = (fresh) => {
    const main = document.querySelector("main");
    for (const { id, open } of main.querySelectorAll("details[id]")) {
      fresh.getElementById(id)?.toggleAttribute("open", open);
    }
    const focused = document.activeElement;
    const position = [...main.querySelectorAll(FOCUSABLE)].indexOf(focused);
    const { scrollX, scrollY } = window;
    main.replaceChildren(...fresh.querySelector("main").children);
    document.dispatchEvent(new Event("refreshed"));
    const heir = document.getElementById(focused.id) ?? main.querySelectorAll(FOCUSABLE)[position];
    heir?.focus({ preventScroll: true });
    heir?.setSelectionRange?.(focused.selectionStart, focused.selectionEnd);
    scrollTo(scrollX, scrollY);
  };

  const refresh = async () => {
    const latest = await (await fetch(pulse)).text();
    if (latest === stamp) return;
    const response = await fetch(location.href);
    if (!response.ok) return;
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (digestOf(fresh) !== shown) {
      // A swap would take the selection away, so it waits, and says so.
      paused.hidden = !isSelecting();
      if (isSelecting()) return;
      swap(fresh);
    }
    paused.hidden = true;
    [stamp, shown] = [latest, digestOf(fresh)];
  };

  const follow = async () => {
    if (!document.hidden && (paused.hidden || !isSelecting())) {
      // It goes on from here when a stopped server is back.
      offline.hidden = await refresh().then(() => true, () => false);
    }
    setTimeout(follow, PAUSE_MS);
  };
  paused.querySelector("button").addEventListener("click", () => getSelection().removeAllRanges());
  setTimeout(follow, PAUSE_MS);
}
