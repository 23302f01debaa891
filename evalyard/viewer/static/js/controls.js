// The small controls: copying a command, unfolding a transcript, picking two runs, local times.
{
  const copy = async (button) => {
    const command = button.previousElementSibling;
    getSelection().selectAllChildren(command);
    await navigator.clipboard?.writeText(command.textContent);
  };

  const unfold = (button) => {
    const open = button.ariaPressed !== "true";
    button.ariaPressed = open;
    for (const step of document.querySelectorAll("details.step")) step.open = open;
  };

  const openTarget = () => {
    const target = document.getElementById(location.hash.slice(1));
    if (target instanceof HTMLDetailsElement) target.open = true;
  };

  const localiseTimes = () => {
    const format = new Intl.DateTimeFormat(document.documentElement.lang, {
      dateStyle: "medium",
      timeStyle: "short",
      hourCycle: "h23",
    });
    for (const time of document.querySelectorAll("time")) {
      time.textContent = format.format(new Date(time.dateTime));
    }
  };

  document.addEventListener("click", ({ target }) => {
    if (target.matches(".command button")) copy(target);
    if (target.matches("#unfold")) unfold(target);
  });
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    const { a, b } = event.target.elements;
    location.assign(`${a.value}/${b.value}/index.html`);
  });
  addEventListener("hashchange", openTarget);
  document.addEventListener("refreshed", localiseTimes);
  openTarget();
  localiseTimes();
}
