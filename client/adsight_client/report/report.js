for (const box of document.querySelectorAll("[data-layer]")) {
  box.onchange = () => document.body.classList.toggle(`no-${box.dataset.layer}`, !box.checked);
  box.onchange();
}

const choosers = [...document.querySelectorAll("#compare select")];

function compare() {
  const ads = choosers.map((chooser) => document.getElementById(chooser.value));
  document.querySelectorAll("#compare .slot").forEach((slot, side) => {
    slot.replaceChildren(ads[side].querySelector(".shown").cloneNode(true));
  });
  const [first, second] = ads.map((ad) => [...ad.querySelectorAll("[data-score]")].map((row) => row.dataset));
  const table = document.querySelector("#differences tbody");
  table.replaceChildren();
  first.forEach((a, index) => {
    const b = second[index];
    const lead = a.value - b.value;
    const winner = Math.abs(lead) <= a.noise ? "too close to call" : lead > 0 ? "A" : "B";
    const row = table.insertRow();
    [a.score, a.text, b.text, winner].forEach((text, column) => {
      Object.assign(row.insertCell(), { textContent: text, className: column % 3 ? "number" : "" });
    });
  });
}

for (const chooser of choosers) chooser.onchange = compare;
if (choosers.length) compare();
