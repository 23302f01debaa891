// The label queue: a verdict is posted, and only once it is stored does the next item come.
{
  let saving = false;

  const save = async (address) => {
    const response = await fetch(address, { method: "POST" });
    if (!response.ok) throw new Error(await response.text());
    location.assign(document.getElementById("following").href);
  };

  // A key that is held down would label items that nobody has read.
  addEventListener("keydown", (event) => event.repeat && "yn".includes(event.key) && event.stopPropagation(), true);
  addEventListener("pageshow", (event) => event.persisted && location.reload());

  document.addEventListener("click", (event) => {
    const address = event.target.closest("[data-post]")?.dataset.post;
    if (!address || saving) return;
    saving = true;
    save(address).catch((error) => {
      saving = false;
      const notice = document.getElementById("unsaved");
      notice.hidden = false;
      notice.querySelector("span").textContent = error.message;
    });
  });
}
