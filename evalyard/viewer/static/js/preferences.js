// Applies the reader's theme and language before the first paint, and remembers their choices.
// The scripts are not modules, because a browser refuses those on a page opened from a folder.
{
  const root = document.documentElement;

  // Storage throws where the reader has blocked site data; a choice then lasts for one page.
  const recall = (name) => {
    try {
      return localStorage.getItem(`evalyard.${name}`);
    } catch {
      return null;
    }
  };
  const remember = (name, value) => {
    try {
      localStorage.setItem(`evalyard.${name}`, value);
    } catch {}
  };

  if (recall("theme")) root.dataset.theme = recall("theme");

  // Only the front door picks a language, so that any other link opens as it was sent.
  const arriving = !document.referrer.startsWith(location.origin);
  const language = recall("language") ?? navigator.language;
  if (root.dataset.chinese && arriving && language.startsWith("zh")) {
    location.replace(root.dataset.chinese);
  }

  document.addEventListener("click", ({ target }) => {
    const link = target.closest("#language");
    if (link) {
      remember("language", link.hreflang);
      link.search = location.search;
      link.hash = location.hash;
    }
    if (target.closest("#theme")) {
      const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
      root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
      remember("theme", root.dataset.theme);
      document.dispatchEvent(new Event("recoloured"));
    }
  });
}
