const $ = (selector) => document.querySelector(selector);
const form = $("form");
let ads = []; // Each has a file, its name within what was dropped, and a list item.
let savedBrief = null;

function say(text, failed = false) {
  Object.assign($("#status"), { textContent: text, className: failed ? "failed" : "" });
}

function addAd(file, name) {
  const isSame = (ad) => ad.name === name && ad.file.size === file.size && ad.file.lastModified === file.lastModified;
  if (ads.some(isSame)) return;
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const ad = { file, name, item: make("li", { title: name }) };
  ad.item.append(
    make("img", { src: URL.createObjectURL(file), alt: "", loading: "lazy" }),
    file.name,
    make("button", { type: "button", textContent: "×", ariaLabel: `Remove ${name}`, onclick: () => removeAd(ad) }),
  );
  $("#ads").append(ad.item);
  ads.push(ad);
}

function removeAd(ad) {
  URL.revokeObjectURL(ad.item.firstChild.src);
  ad.item.remove();
  ads = ads.filter((other) => other !== ad);
}

function useSavedBrief(file) {
  savedBrief = file;
  $("#saved-brief span").textContent = file?.name ?? "";
  $("#saved-brief").hidden = !file;
  $("#typed-brief").hidden = !!file;
}

// The file that a saved brief names as its logo is no ad. The server says what is wrong with a brief.
async function takeLogoFromAds() {
  const named = await savedBrief.text().then((text) => JSON.parse(text).logo.split(/[\\/]/).pop()).catch(() => null);
  const logo = ads.find((ad) => ad.file.name === named);
  if (!logo) return;
  const chosen = new DataTransfer();
  chosen.items.add(logo.file);
  $("#logo").files = chosen.files;
  removeAd(logo);
}

async function add(namedFiles) {
  const briefs = namedFiles.filter(([file]) => /\.json$/i.test(file.name));
  for (const each of namedFiles) if (!briefs.includes(each)) addAd(...each);
  if (briefs.length > 1) return say(`${briefs.length} JSON files were left out. Drop the one that is the brief.`, true);
  if (briefs.length) useSavedBrief(briefs[0][0]);
  if (savedBrief) await takeLogoFromAds();
  say("");
}

async function filesIn(entry) {
  if (entry.isFile) return [[await new Promise((...settle) => entry.file(...settle)), entry.fullPath.slice(1)]];
  const [reader, found] = [entry.createReader(), []];
  for (let batch; (batch = await new Promise((...settle) => reader.readEntries(...settle))).length; ) {
    for (const each of batch) if (!each.name.startsWith(".")) found.push(...(await filesIn(each)));
  }
  return found.sort(([, a], [, b]) => a.localeCompare(b, undefined, { numeric: true }));
}

function typedBrief(typed) {
  const list = (name, separator) => typed.get(name).split(separator).map((each) => each.trim()).filter(Boolean);
  const brief = {
    copy: list("copy", "\n"),
    brand: typed.get("brand").trim(),
    require: typed.getAll("require"),
    forbid: list("forbid", /\n|(?<!\d),|,(?!\d)/), // The comma of a number separates nothing.
    languages: list("languages", /[\s,;]/),
  };
  const given = Object.entries(brief).filter(([, value]) => value.length);
  return given.length ? JSON.stringify(Object.fromEntries(given)) : null;
}

async function fetchReport() {
  const [typed, body, { maxAds, maxMb }] = [new FormData(form), new FormData(), form.dataset];
  if (!ads.length) throw Error("Add at least one ad.");
  if (ads.length > maxAds || ads.reduce((bytes, ad) => bytes + ad.file.size, 0) > maxMb * 2 ** 20) {
    throw Error(`That is over ${maxAds} ads or ${maxMb} MB. Remove some, or use the command adsight report.`);
  }
  const fields = { placement: typed.get("placement"), brief: savedBrief ?? typedBrief(typed), logo: $("#logo").files[0] };
  for (const [name, value] of Object.entries(fields)) if (value) body.append(name, value);
  for (const ad of ads) body.append("image", ad.file, ad.name);
  say(`Scoring ${ads.length} ad${ads.length > 1 ? "s" : ""}…`);
  const response = await fetch("v1/report", { method: "POST", body }).catch(() => {
    throw Error("The server cannot be reached, or a file has changed since you added it.");
  });
  if (response.ok) return response.blob();
  const reason = await response.json().then((answer) => answer.error.message).catch(() => `error ${response.status}`);
  throw Error(`Not scored: ${reason}`);
}

form.onsubmit = async (event) => {
  event.preventDefault();
  $("#score").disabled = true;
  try {
    const report = await fetchReport();
    URL.revokeObjectURL($("nav a").href);
    $("nav a").href = URL.createObjectURL(report);
    $("iframe").contentWindow.location.replace($("nav a").href);
    $("dialog").showModal();
    history.pushState(null, ""); // Back then returns to the form, with its files.
    say("");
  } catch (error) {
    say(error.message, true);
  }
  $("#score").disabled = false;
};
form.onreset = () => {
  ads.forEach(removeAd);
  useSavedBrief(null);
  say("");
};
$("#saved-brief button").onclick = () => useSavedBrief(null);
$("nav button").onclick = window.onpopstate = () => $("dialog").close();
$("#chooser").onchange = ({ target }) => {
  add([...target.files].map((file) => [file, file.name]));
  target.value = "";
};

const bringsFiles = (event) => event.dataTransfer.types.includes("Files") && event.target !== $("#logo");
document.ondragover = (event) => {
  if (document.body.classList.toggle("dragging", bringsFiles(event))) event.preventDefault();
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = async (event) => {
  document.ondragleave();
  if (!bringsFiles(event)) return;
  event.preventDefault();
  // A picture that is dragged from another page is a file with no entry.
  const found = [...event.dataTransfer.items].filter((item) => item.kind === "file").map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    return entry?.isDirectory ? filesIn(entry) : [[file, file.name]];
  });
  await Promise.all(found).then((lists) => add(lists.flat()), (error) => say(error.message, true));
};
