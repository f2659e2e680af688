// Which part is visible. The style sheet decides which parts need a tab at this width.

import { refreshAll } from "./feed.js";
import { drawSoon } from "./store.js";

const tabs = [...document.querySelectorAll("nav button")];

function choose(chosen) {
  document.body.dataset.part = chosen.dataset.part;
  for (const tab of tabs) tab.ariaCurrent = tab === chosen;
  drawSoon();
}

function fitWidth() {
  const offered = tabs.filter((tab) => tab.getClientRects().length);
  choose(offered.find((tab) => tab.dataset.part === document.body.dataset.part) ?? offered[0]);
}

for (const tab of tabs) {
  tab.onclick = () => {
    choose(tab);
    refreshAll();
  };
}
addEventListener("resize", fitWidth);
document.addEventListener("visibilitychange", drawSoon);
fitWidth();
