"use strict";
// Names reach the page only through textContent, so they stay text.
const byId = (id) => document.getElementById(id);

function filterCards(box) {
  box.addEventListener("input", () => {
    const wanted = box.value.trim().toLowerCase();
    for (const card of document.querySelectorAll("[data-name]")) {
      card.hidden = !card.dataset.name.toLowerCase().includes(wanted);
    }
  });
}

function zoomOnClick(frame) {
  const picture = frame.querySelector("svg");
  if (picture.width.baseVal.value <= frame.clientWidth) return;
  frame.classList.add("shrunk");
  picture.addEventListener("click", () => frame.classList.toggle("zoomed"));
}

function stateRow([state, probability, pointer]) {
  const row = document.createElement("tr");
  row.insertCell().textContent = state;
  const bar = row.insertCell().appendChild(document.createElement("div"));
  bar.className = "bar";
  bar.appendChild(document.createElement("div")).style.width = `${100 * (Number(probability) || 0)}%`;
  row.insertCell().textContent = probability;
  if (pointer) row.insertCell().textContent = `from ${pointer}`;
  return row;
}

function stepThrough(messages) {
  const frame = document.querySelector(".stage .figure");
  const shapes = new Map([...frame.querySelectorAll("[data-key]")].map((each) => [each.dataset.key, each]));
  const linkOf = ({ keys: [from, to] }) => shapes.get(`${from}-${to}`) ?? shapes.get(`${to}-${from}`);
  // On a tree, a message's step is its number; with loops, it is the iteration.
  const hasIterations = messages.some((message, index) => message.step !== index + 1);
  const arrow = document.createElementNS(frame.querySelector("svg").namespaceURI, "path");
  arrow.id = "arrow";
  arrow.setAttribute("d", "M9,0L-7,8L-7,-8Z");
  let position = 0;
  let timer = null;

  function pointAlong(link, isForwards) {
    const middle = link.getTotalLength() / 2;
    const [behind, here, ahead] = [-2, 0, 2].map((offset) => link.getPointAtLength(middle + offset));
    const angle = (Math.atan2(ahead.y - behind.y, ahead.x - behind.x) * 180) / Math.PI + (isForwards ? 0 : 180);
    arrow.setAttribute("transform", `translate(${here.x} ${here.y}) rotate(${angle})`);
    link.parentNode.appendChild(arrow);
    const [at, view] = [arrow.getBoundingClientRect(), frame.getBoundingClientRect()];
    if (at.left < view.left + 40 || at.right > view.right - 40) frame.scrollLeft += at.left - view.left - view.width / 2;
    if (at.top < view.top + 40 || at.bottom > view.bottom - 40) frame.scrollTop += at.top - view.top - view.height / 2;
  }

  function show(wanted) {
    position = Math.min(Math.max(wanted, 0), messages.length - 1);
    const message = messages[position];
    const link = linkOf(message);
    for (const shape of shapes.values()) shape.classList.remove("now", "sent");
    for (const earlier of messages.slice(0, position)) {
      if (!hasIterations || earlier.step === message.step) linkOf(earlier)?.classList.add("sent");
    }
    for (const shape of [link, ...message.keys.map((key) => shapes.get(key))]) shape?.classList.add("now");
    arrow.remove();
    if (link) pointAlong(link, link.dataset.key === message.keys.join("-"));

    const iteration = hasIterations ? `, iteration ${message.step}` : "";
    byId("count").textContent = `Message ${position + 1} of ${messages.length}${iteration}`;
    const [source, target] = message.names.map((name) => Object.assign(document.createElement("bdi"), { textContent: name }));
    byId("route").replaceChildren(source, " \u2192 ", target);
    byId("states").replaceChildren(...message.rows.map(stateRow));
    byId("remark").textContent =
      (message.omitted ? `${message.omitted} less likely states are left out. ` : "") +
      (link ? "" : "This link is not in the picture.");
    byId("position").value = position;
    byId("first").disabled = byId("previous").disabled = position === 0;
    byId("last").disabled = byId("next").disabled = position === messages.length - 1;
  }

  function showNextWhere(isWanted) {
    const ahead = messages.findIndex((message, index) => index > position && isWanted(message));
    const found = ahead >= 0 ? ahead : messages.findIndex(isWanted);
    if (found >= 0) show(found);
  }

  function togglePlaying() {
    clearInterval(timer);
    timer = timer ? null : setInterval(() => (position < messages.length - 1 ? show(position + 1) : togglePlaying()), 700);
    if (timer && position === messages.length - 1) show(0);
    byId("play").textContent = timer ? "Pause" : "Play";
  }

  const actions = {
    first: () => show(0),
    previous: () => show(position - 1),
    next: () => show(position + 1),
    last: () => show(messages.length - 1),
    round: () => showNextWhere((message) => message.step !== messages[position].step),
    play: togglePlaying,
  };
  for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
  const keys = { Home: "first", ArrowLeft: "previous", ArrowRight: "next", End: "last", p: "play", P: "play" };
  document.addEventListener("keydown", (event) => {
    const name = event.shiftKey && event.key === "ArrowRight" ? "round" : keys[event.key];
    if (!name || event.target.id === "filter" || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    byId("messages").scrollIntoView({ block: "nearest" });
    actions[name]();
  });
  for (const link of frame.querySelectorAll("path[data-key]")) {
    const reach = link.cloneNode(); // wider than the line, so that it is easy to hit
    reach.removeAttribute("data-key");
    reach.classList.add("reach");
    reach.addEventListener("click", () => showNextWhere((message) => linkOf(message) === link));
    link.after(reach);
  }
  byId("round").hidden = !hasIterations;
  byId("position").max = messages.length - 1;
  byId("position").addEventListener("input", (event) => show(Number(event.target.value)));
  show(0);
}

if (byId("filter")) filterCards(byId("filter"));
document.querySelectorAll(".zoomable").forEach(zoomOnClick);
if (byId("trace")) stepThrough(JSON.parse(byId("trace").textContent));
