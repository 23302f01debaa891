// The grid of evals by attempts. The page holds every row as data and this draws one page of them,
// so that search works on a static host. The search, the filter and the page are kept in the URL.
{
  const PAGE = 100;
  const find = (name) => document.getElementById(`grid-${name}`);
  let grid;

  const element = (tag, properties, tone) => {
    const made = Object.assign(document.createElement(tag), properties);
    if (tone) made.dataset.tone = tone;
    return made;
  };

  const cellsOf = ([, slug, , , attempts, , , run]) => {
    const { folder, planned } = grid.runs[run];
    const cells = Array.from({ length: planned }, () => element("span", { className: "cell" }, "pending"));
    for (const attempt of attempts ? attempts.split(" ") : []) {
      const [number, state, purpose] = attempt.split(":");
      const title = `#${number} ${grid.words[state]}${purpose ? ` (${grid.words[purpose]})` : ""}`;
      const href = `${folder}${slug}/${number}.html`;
      cells[number] = element("a", { className: `cell ${purpose ?? ""}`, href, title, ariaLabel: title }, state);
    }
    return cells.filter(Boolean);
  };

  const rowOf = (data) => {
    const [id, , verdict, marks, , , causes] = data;
    const row = find("row").content.cloneNode(true);
    const [name, attempts, badge, cause] = row.querySelectorAll("[data-slot]");
    const cells = cellsOf(data);
    const telling = cells.find((cell) => cell.href && cell.dataset.tone === verdict);
    const href = (telling ?? cells.find((cell) => cell.href))?.href;
    name.textContent = id;
    if (href) name.href = href;
    else delete name.dataset.stop;
    attempts.append(...cells);
    badge.textContent = grid.words[verdict];
    badge.dataset.tone = verdict;
    badge.after(...marks.map((mark) => element("span", { className: "tag nowrap", textContent: grid.words[mark] })));
    cause.textContent = causes.map((index) => grid.causes[index]).join(" · ");
    return row;
  };

  const matching = (search, show) => {
    const holds = (text) => text.toLowerCase().includes(search);
    const causeHolds = grid.causes.map(holds);
    return grid.rows.filter(
      ([id, , verdict, marks, , tags, causes]) =>
        (!show || show === verdict || marks.includes(show)) &&
        (!search || holds(id) || holds(tags) || causes.some((index) => causeHolds[index])),
    );
  };

  const draw = () => {
    const query = new URLSearchParams(location.search);
    const show = query.get("show") ?? "";
    const rows = matching((query.get("q") ?? "").trim().toLowerCase(), show);
    const pages = Math.ceil(rows.length / PAGE);
    const page = Math.max(1, Math.min(parseInt(query.get("page")) || 1, pages));
    find("body").replaceChildren(...rows.slice((page - 1) * PAGE, page * PAGE).map(rowOf));
    find("none").hidden = rows.length > 0;
    find("pager").hidden = pages < 2;
    find("range").textContent = `${(page - 1) * PAGE + 1}–${Math.min(page * PAGE, rows.length)} / ${rows.length}`;
    Object.assign(find("back"), { value: page - 1, disabled: page === 1 });
    Object.assign(find("on"), { value: page + 1, disabled: page >= pages });
    for (const button of document.getElementsByName("show")) button.ariaPressed = button.value === show;
  };

  const change = ({ name, value }) => {
    const url = new URL(location);
    url.searchParams.delete("page");
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
    history.replaceState(null, "", url);
    draw();
  };

  const load = () => {
    grid = JSON.parse(find("data").textContent);
    find("search").value = new URLSearchParams(location.search).get("q") ?? "";
    for (const button of document.getElementsByName("show")) {
      const count = matching("", button.value).length;
      button.lastElementChild.textContent = count;
      button.hidden = count === 0;
    }
    draw();
  };

  document.addEventListener("input", ({ target }) => target.name === "q" && change(target));
  document.addEventListener("click", ({ target }) => {
    const button = target.closest("#evals button");
    if (button) change(button);
    if (button?.name === "page") document.getElementById("evals").scrollIntoView();
  });
  document.addEventListener("refreshed", load);
  load();
}
