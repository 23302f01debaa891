// A transcript's controls: unfolding it, its raw text, searching its steps, and links to a step.
{
  const root = document.documentElement;
  const control = (id) => document.getElementById(id);

  const unfold = (button) => {
    const open = button.ariaPressed !== "true";
    button.ariaPressed = open;
    for (const step of document.querySelectorAll("details.step")) step.open = open;
  };

  const showRaw = (raw) => {
    root.toggleAttribute("data-raw", raw);
    control("raw").ariaPressed = raw;
  };

  // Only the steps that hold every word stay, unfolded.
  const search = (text) => {
    const words = text.toLowerCase().split(/\s+/).filter(Boolean);
    const steps = document.querySelectorAll(".step");
    let found = 0;
    for (const step of steps) {
      const said = words.length ? step.textContent.toLowerCase() : "";
      const holds = words.every((word) => said.includes(word));
      step.hidden = step.previousElementSibling.hidden = !holds;
      if (holds && words.length && ++found <= 50 && step instanceof HTMLDetailsElement) step.open = true;
    }
    root.toggleAttribute("data-searching", words.length > 0);
    control("found").textContent = words.length ? `${found} / ${steps.length}` : "";
  };

  const ask = (text) => {
    const url = new URL(location);
    if (text) url.searchParams.set("find", text);
    else url.searchParams.delete("find");
    history.replaceState(null, "", url);
    search(text);
  };

  const openTarget = () => {
    const target = document.getElementById(location.hash.slice(1));
    if (target?.matches(".step[hidden]")) {
      ask((control("find").value = ""));
      target.scrollIntoView();
    }
    if (target instanceof HTMLDetailsElement) target.open = true;
  };

  const restore = () => {
    if (!control("find")) return;
    showRaw(root.hasAttribute("data-raw"));
    const text = new URLSearchParams(location.search).get("find");
    if (text) search((control("find").value = text));
  };

  document.addEventListener("click", ({ target }) => {
    if (target.matches("#unfold")) unfold(target);
    if (target.matches("#raw")) showRaw(!root.hasAttribute("data-raw"));
  });
  document.addEventListener("input", ({ target }) => target.matches("#find") && ask(target.value));
  document.addEventListener("refreshed", restore);
  addEventListener("hashchange", openTarget);
  // The search box can be typed in before this script arrives.
  if (control("find")?.value) ask(control("find").value);
  restore();
  openTarget();
}
