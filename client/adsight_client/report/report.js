// The address says all that is shown, so that links, Back and reloading cannot disagree with the page:
// #show=failed&sort=memory&order=worst-first, with ad=NAME for one ad, or a=NAME&b=NAME for a pair.

const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

const ads = $$("#cards > li").map((card) => ({
  card,
  name: card.dataset.name,
  filters: card.dataset.filters.split(" "),
  scores: JSON.parse(card.dataset.scores),
}));
const adsByName = new Map(ads.map((ad) => [ad.name, ad]));
const [layers, dialog, sorter, topics] = ["#layers", "dialog", "#sort", "#topic"].map((selector) => $(selector));
const choosers = $$("#compare select");
let state = {};

// ---- The address

function readAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const known = (key, values) => values.find((value) => value === asked.get(key));
  const valuesOf = (select) => [...select.options].map((option) => option.value);
  const [ad, a, b] = ["ad", "a", "b"].map((key) => known(key, [...adsByName.keys()]));
  return {
    view: ad ? "ad" : a && b ? "compare" : "gallery",
    ad, a, b,
    show: known("show", [...valuesOf(topics), ...$$("[data-show]").map((link) => link.dataset.show)]) ?? "all",
    sort: known("sort", valuesOf(sorter)),
    order: known("order", ["worst-first"]),
  };
}

/** Keeps the filter and the order. It is never a bare "#", which would scroll to the top. */
function address(changes) {
  const { show, sort, order } = state;
  return `#${new URLSearchParams(Object.entries({ show, sort, order, ...changes }).filter(([, value]) => value))}`;
}

function link(anchor, changes) {
  if (changes) anchor.href = address(changes);
  else anchor.removeAttribute("href");
  anchor.ariaDisabled = changes ? null : "true";
}

// ---- The views

/** Those that the filter lets through, in the chosen order. The page lists them by rank, and ties keep that order. */
function listedAds() {
  const listed = ads.filter((ad) => ad.filters.includes(state.show));
  if (state.sort) listed.sort((one, other) => other.scores[state.sort].value - one.scores[state.sort].value);
  return state.order ? listed.reverse() : listed;
}

function sheetOf(name) {
  const { card } = adsByName.get(name);
  const sheet = document.importNode($("template", card).content.firstElementChild, true);
  const thumbnail = $("img", card);
  if (thumbnail) $(".artwork", sheet).src = thumbnail.src;
  return sheet;
}

function pairWith(name) {
  const [a, b] = [...new Set([name, ...listedAds().map((ad) => ad.name), ...adsByName.keys()])].filter(Boolean);
  return { a, b };
}

const views = {
  gallery() {
    const listed = listedAds();
    const score = [...sorter.options].find((option) => option.value === (state.sort || sorter.dataset.rankedBy));
    for (const ad of listed) $(".score", ad.card).textContent = `${score.text} ${ad.scores[score.value].text}`;
    $("#cards").replaceChildren(...listed.map((ad) => ad.card));

    for (const anchor of $$("[data-show]")) {
      link(anchor, { show: anchor.dataset.show });
      anchor.ariaCurrent = anchor.dataset.show === state.show ? "true" : null;
    }
    const status = $("[data-show][aria-current] span")?.lastChild.textContent;
    topics.value = status ? "all" : state.show;
    sorter.value = state.sort ?? "";
    $("#reverse").checked = Boolean(state.order);
    const filter = state.show === "all" ? "" : ` (${(status ?? topics.selectedOptions[0].text).replace(/\(\d+\)/, "").trim()})`;
    $("#showing").textContent = `Showing ${listed.length} of ${ads.length}${filter}. ${score.text}: ${score.dataset.meaning}`;
  },

  ad() {
    const sheet = sheetOf(state.ad);
    $(".stage", sheet).append(layers);
    $("#ad .slot").replaceChildren(sheet);
    const names = listedAds().map((ad) => ad.name);
    const place = names.indexOf(state.ad);
    for (const [way, name] of Object.entries({ previous: names[place - 1], next: names[place + 1] })) {
      for (const anchor of $$(`[data-go=${way}]`)) link(anchor, name && { ad: name });
    }
  },

  compare() {
    const names = [state.a, state.b];
    $$("#compare .slot").forEach((slot, side) => {
      const sheet = sheetOf(names[side]);
      for (const part of $$("h1, section:not(.to-fix)", sheet)) part.remove();
      slot.replaceChildren(sheet);
      choosers[side].value = names[side];
    });
    if (!$("#compare").contains(layers)) $(".pair").before(layers);
    for (const row of $$("[data-score]")) {
      const [a, b] = names.map((name) => adsByName.get(name).scores[row.dataset.score]);
      const lead = a.value - b.value;
      const higher = Math.abs(lead) <= a.noise ? "too close to call" : lead > 0 ? "A" : "B";
      $$("td", row).forEach((cell, column) => (cell.textContent = [a.text, b.text, higher][column]));
    }
  },
};

function render() {
  dialog.close();
  for (const name in views) $(`#${name}`).hidden = name !== state.view;
  views[state.view]();
  const view = $(`#${state.view}`);
  for (const anchor of $$("[data-ad]", view)) link(anchor, { ad: anchor.dataset.ad });
  for (const anchor of $$("[data-go=gallery]", view)) link(anchor, {});
  for (const anchor of $$("[data-go=compare]", view)) link(anchor, pairWith(state.ad));
  document.title = [state.ad, "adsight report"].filter(Boolean).join(" · ");
}

// ---- Scroll position and focus. The browser would restore them before the view has changed.

const scrollsByEntry = new Map();
let entry;
let galleryScroll = 0;

function navigate() {
  const before = state;
  scrollsByEntry.set(entry, scrollY);
  if (before.view === "gallery") galleryScroll = scrollY;
  if (!history.state) history.replaceState({ entry: Math.random() }, "");
  history.scrollRestoration = "manual";
  entry = history.state.entry;
  state = readAddress();
  render();

  const earlierScroll = scrollsByEntry.get(entry) ?? history.state.scroll;
  const staysInView = before.view === state.view && before.ad === state.ad;
  scrollTo(0, earlierScroll ?? (staysInView ? scrollY : state.view === "gallery" ? galleryScroll : 0));
  const view = $(`#${state.view}`);
  if (before.view && !view.contains(document.activeElement)) {
    const card = adsByName.get(before.ad)?.card;
    const returns = card && view.contains(card);
    (returns ? $("a", card) : $("h1", view)).focus({ preventScroll: !returns || earlierScroll !== undefined });
  }
}

addEventListener("hashchange", navigate);
addEventListener("beforeunload", () => history.replaceState({ entry, scroll: scrollY }, ""));

const go = (changes) => (location.hash = address(changes));
topics.onchange = () => go({ show: topics.value });
sorter.onchange = () => go({ sort: sorter.value });
$("#reverse").onchange = ({ target }) => go({ order: target.checked && "worst-first" });
for (const chooser of choosers) chooser.onchange = () => go({ a: choosers[0].value, b: choosers[1].value });

// ---- A row lights its box while it is pointed at or has the focus, and a click keeps it lit.

function light(sheet, row) {
  const lit = row ?? $("[data-row]:has([aria-pressed=true])", sheet);
  for (const box of $$("[data-mark]", sheet)) box.classList.toggle("lit", box.dataset.mark === lit?.dataset.row);
}

for (const [type, lights] of Object.entries({ pointerover: true, focusin: true, pointerout: false, focusout: false })) {
  addEventListener(type, ({ target }) => {
    const row = target.closest?.("[data-row]");
    if (row) light(row.closest("article"), lights ? row : null);
  });
}

addEventListener("click", ({ target }) => {
  const [sheet, row, picture] = ["article", "[data-row]", ".picture"].map((selector) => target.closest(selector));
  if (row) {
    for (const button of $$("[aria-pressed]", sheet)) {
      button.ariaPressed = row.contains(button) && button.ariaPressed === "false";
    }
    light(sheet);
  } else if (sheet && picture) {
    $(".slot", dialog).replaceChildren(picture.cloneNode(true));
    dialog.showModal();
    const { scrollWidth, scrollHeight, clientWidth, clientHeight } = $(".slot", dialog);
    $("small", dialog).hidden = scrollWidth <= clientWidth && scrollHeight <= clientHeight;
  }
});

// ---- Paper. Its styles are a class and not a media query, so that an ad can be measured and shrunk to one page.

const PAGE_HEIGHT_PX = 940; // What Letter and A4 both hold.
let screenScroll;

addEventListener("beforeprint", () => {
  screenScroll = scrollY;
  for (const box of $$(".lit")) box.classList.remove("lit"); // Or a resting pointer would hide all the others.
  document.documentElement.classList.add("paper");
  if (state.view === "gallery") return;
  const main = $("main");
  for (let scale = 1; scale > 0.1 && main.getBoundingClientRect().height > PAGE_HEIGHT_PX; scale *= 0.95) {
    main.style.setProperty("--scale", scale);
  }
});

addEventListener("afterprint", () => {
  document.documentElement.classList.remove("paper");
  $("main").style.removeProperty("--scale");
  for (const sheet of $$("article")) light(sheet);
  scrollTo(0, screenScroll);
});

navigate();
