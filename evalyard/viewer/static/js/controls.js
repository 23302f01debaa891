// The small controls: copying a command, picking two runs, local times.
{
  // Where there is no clipboard, as over plain HTTP, the command is selected instead.
  const copy = async (button) => {
    const command = button.previousElementSibling;
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.classList.add("copied");
      setTimeout(() => button.classList.remove("copied"), 1500);
    } catch {
      getSelection().selectAllChildren(command);
    }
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
  });
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    const { a, b } = event.target.elements;
    location.assign(`${a.value}/${b.value}/index.html`);
  });
  document.addEventListener("refreshed", localiseTimes);
  localiseTimes();
}
