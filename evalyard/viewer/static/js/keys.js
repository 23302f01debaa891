// Keyboard shortcuts. A control names its own key in `data-key`; j and k walk the `data-stop`s.
{
  const walk = (step) => {
    const stops = [...document.querySelectorAll("[data-stop]")];
    const here = document.activeElement;
    const side = step > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
    if (step < 0) stops.reverse();
    stops.find((stop) => here.compareDocumentPosition(stop) & side && stop.checkVisibility())?.focus();
  };

  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (target.matches("input, select")) {
      if (key === "Enter" && target.matches("input")) {
        event.preventDefault();
        walk(1);
      }
      if (key === "Escape") {
        event.preventDefault();
        target.blur();
      }
      return;
    }
    if (key === "j" || key === "k") return walk(key === "j" ? 1 : -1);
    const control = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
    if (!control) return;
    event.preventDefault();
    if (control.matches("input")) control.focus();
    else control.click();
  });
}
