// The grid of evals by attempts. The page holds every row as data and this draws one page of them,
// so that filters work on a static host. They all apply together, and live in the URL.
{
  const PAGE = 100;
  const MOST_OPTIONS = 200;
  const TYPING_MS = 200;
  const find = (name) => document.getElementById(`grid-${name}`);
  const query = () => new URLSearchParams(location.search);
  let grid;
  // By run: which of the words searched for each eval's transcripts hold. An export has `whole` texts.
  let searched = { asked: null, whole: false, runs: [] };
  let timer;
  let typing = false;

  const element = (tag, properties, data = {}) => {
    const made = Object.assign(document.createElement(tag), properties);
    Object.assign(made.dataset, data);
    return made;
  };

  const cellsOf = ([, slug, , , attempts, run]) => {
    const { folder, planned } = grid.runs[run];
    const cells = Array.from({ length: planned }, () => element("span", { className: "cell" }, { tone: "pending" }));
    for (const attempt of attempts ? attempts.split(" ") : []) {
      const [number, tone, purpose] = attempt.split(":");
      const title = `#${number} ${grid.words[tone]}${purpose ? ` (${grid.words[purpose]})` : ""}`;
      const href = `${folder}${slug}/${number}.html`;
      cells[number] = element("a", { className: `cell ${purpose ?? ""}`, href, title, ariaLabel: title }, { tone });
    }
    return cells.filter(Boolean);
  };

  const rowOf = (at) => {
    const [id, slug, verdict, marks] = grid.rows[at];
    const row = find("row").content.cloneNode(true);
    const [name, attempts, badge, cause, history] = row.querySelectorAll("[data-slot]");
    const [causes, tags] = grid.facets.slice(0, 2).map((facet) => facet.ofRow.get(at) ?? []);
    const cells = cellsOf(grid.rows[at]);
    const telling = cells.find((cell) => cell.href && cell.dataset.tone === verdict);
    const href = (telling ?? cells.find((cell) => cell.href))?.href;
    name.append(...id.split(/(?<=\/)/).flatMap((part) => [part, element("wbr")]));
    if (href) {
      name.href = href;
      history.href = `${grid.evals}${slug}/index.html`;
    } else {
      delete name.dataset.stop;
      history.remove();
    }
    name.after(...tags.map(([value, label]) => element("button", { className: "tag", textContent: label }, { filter: "tag", value })));
    attempts.append(...cells);
    badge.textContent = grid.words[verdict];
    badge.dataset.tone = verdict;
    badge.after(...marks.map((mark) => element("span", { className: "tag nowrap", textContent: grid.words[mark] })));
    cause.textContent = cause.title = causes.map(([, label]) => label).join(" · ");
    return row;
  };

  const wordsAsked = () => (query().get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);

  const hasVerdict = (at, show) => !show || grid.rows[at][2] === show || grid.rows[at][3].includes(show);

  // The rows that pass every filter but the verdict, so that each verdict can be counted among them.
  const narrowed = () => {
    let rows = Array.from(grid.rows.keys());
    for (const { name, values } of grid.facets) {
      for (const chosen of query().getAll(name)) {
        const having = new Set(values.find(([value]) => value === chosen)?.[2]);
        rows = rows.filter((at) => having.has(at));
      }
    }
    for (const word of wordsAsked()) {
      rows = rows.filter((at) => {
        const [id, slug, , , , run] = grid.rows[at];
        const isTagged = grid.facets[1].ofRow.get(at)?.some(([tag]) => tag.toLowerCase() === word);
        return isTagged || id.toLowerCase().includes(word) || searched.runs[run]?.get(slug)?.includes(word);
      });
    }
    return rows;
  };

  const drawFacets = (rows) => {
    const shown = new Set(rows);
    const [menus, chips] = [[], []];
    for (const { name, label, values } of grid.facets) {
      const chosen = query().getAll(name);
      for (const value of chosen) {
        const text = values.find(([other]) => other === value)?.[1] ?? value;
        chips.push(element("button", { className: "chip", textContent: `${label}: ${text}`, ariaPressed: true }, { remove: name, value }));
      }
      const options = values
        .map(([value, text, having]) => [value, text, having.filter((at) => shown.has(at)).length])
        .filter(([value, , count]) => count && !chosen.includes(value))
        .slice(0, MOST_OPTIONS)
        .map(([value, text, count]) => new Option(`${text.length > 70 ? `${text.slice(0, 69)}…` : text} (${count})`, value));
      const menu = element("select", { name, id: `grid-facet-${menus.length}`, ariaLabel: label, disabled: !options.length });
      menu.append(new Option(label, ""), ...options);
      if (values.length) menus.push(menu);
    }
    const focused = document.activeElement.id;
    find("facets").replaceChildren(...menus);
    menus.find(({ id }) => id === focused)?.focus({ preventScroll: true });
    find("chosen").replaceChildren(...chips);
    find("chosen").hidden = !chips.length;
  };

  const draw = () => {
    const show = query().get("show") ?? "";
    const candidates = narrowed();
    const rows = candidates.filter((at) => hasVerdict(at, show));
    const pages = Math.ceil(rows.length / PAGE);
    const page = Math.max(1, Math.min(parseInt(query().get("page")) || 1, pages));
    const focused = document.activeElement;
    find("body").replaceChildren(...rows.slice((page - 1) * PAGE, page * PAGE).map(rowOf));
    if (!focused.isConnected) [...find("body").querySelectorAll("a")].find((link) => link.isEqualNode(focused))?.focus({ preventScroll: true });
    find("body").ariaBusy = isUnsearched();
    find("none").hidden = rows.length > 0 || isUnsearched();
    find("pager").hidden = pages < 2;
    find("range").textContent = `${(page - 1) * PAGE + 1}–${Math.min(page * PAGE, rows.length)} / ${rows.length}`;
    Object.assign(find("back"), { value: page - 1, disabled: page === 1 });
    Object.assign(find("on"), { value: page + 1, disabled: page >= pages });
    for (const button of document.getElementsByName("show")) {
      const count = candidates.filter((at) => hasVerdict(at, button.value)).length;
      button.lastElementChild.textContent = count;
      button.ariaPressed = button.value === show;
      button.hidden = !count && Boolean(button.value) && button.value !== show;
    }
    drawFacets(rows);
    clearTimeout(timer);
    if (isUnsearched()) timer = setTimeout(searchTranscripts, TYPING_MS);
  };

  const isUnsearched = () => wordsAsked().length > 0 && !searched.whole && searched.asked !== wordsAsked().join(" ");

  const loaded = (src) =>
    new Promise((done) => {
      const script = element("script", { src });
      script.onload = script.onerror = () => {
        script.remove();
        done(script.found);
      };
      document.head.append(script);
    });

  const wordsByEval = (found) => {
    const texts = new Map();
    for (const [slug, words] of found?.words ?? []) texts.set(slug, `${texts.get(slug) ?? ""} ${words}`);
    return texts;
  };

  const searchTranscripts = async () => {
    const [words, before] = [wordsAsked(), grid];
    const wanted = new URLSearchParams(words.map((word) => ["word", word]));
    const answers = await Promise.all(grid.runs.map((run) => loaded(`${run.words}?${wanted}`)));
    if (grid !== before || words.join(" ") !== wordsAsked().join(" ")) return;
    const whole = answers.every((found) => found?.whole);
    searched = { asked: words.join(" "), whole, runs: answers.map(wordsByEval) };
    find("unsearched").hidden = answers.every(Boolean);
    draw();
  };

  // Each change is a step in the browser's history, and one spell of typing is one change.
  const change = (edit, typed = false) => {
    const url = new URL(location);
    url.searchParams.delete("page");
    edit(url.searchParams);
    if (url.href !== location.href) history[typed && typing ? "replaceState" : "pushState"](null, "", url);
    typing = typed;
    draw();
  };
  const set = (name, value) => (parameters) => (value ? parameters.set(name, value) : parameters.delete(name));
  const add = (name, value) => (parameters) => parameters.has(name, value) || parameters.append(name, value);

  const restore = () => {
    find("search").value = query().get("q") ?? "";
    draw();
  };

  const load = () => {
    grid = JSON.parse(find("data").textContent);
    for (const facet of grid.facets.slice(0, 2)) {
      facet.ofRow = new Map();
      for (const value of facet.values) {
        for (const at of value[2]) facet.ofRow.set(at, [...(facet.ofRow.get(at) ?? []), value]);
      }
    }
    searched.asked = null;
    restore();
  };

  const reveal = () => document.getElementById("evals").scrollIntoView();

  document.addEventListener("input", ({ target }) => {
    if (target.name === "q") change(set("q", target.value), true);
    else if (target.matches("#grid-facets select") && target.value) change(add(target.name, target.value));
  });
  document.addEventListener("focusout", () => (typing = false));
  document.addEventListener("click", (event) => {
    const control = event.target.closest("#evals button, [data-filter]");
    if (!control || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const { filter, remove, value } = control.dataset;
    if (filter) change(add(filter, value));
    else if (remove) change((parameters) => parameters.delete(remove, value));
    else change(set(control.name, control.value));
    if (filter || control.name === "page") reveal();
  });
  addEventListener("popstate", () => {
    typing = false;
    restore();
  });
  document.addEventListener("refreshed", load);
  // The search box can be typed in before this script arrives.
  const typedEarly = find("search").value;
  load();
  if (typedEarly) change(set("q", (find("search").value = typedEarly)), true);
  else if (location.search && !location.hash && performance.getEntriesByType("navigation")[0]?.type === "navigate") reveal();
}
