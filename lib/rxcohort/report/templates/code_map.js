(() => {
  const MARGIN = 20, REACH = 12, MOST_NAMED = 30, MOST_LISTED = 12, MOST_ZOOM = 256;
  const HINT = "Select a code to list those nearest to it. Drag to move the map; Ctrl and the wheel zoom it.";
  const root = document.currentScript.parentElement;
  const [input, count, canvas, tip, heading, list, data] =
    ["input", "output", "canvas", ".tip", ".chosen", ".found", "script"].map((selector) => root.querySelector(selector));
  const points = JSON.parse(data.textContent), pen = canvas.getContext("2d");
  const plain = (text) => text.toLowerCase().replaceAll(".", "").replaceAll("_", " ");
  const names = points.name.map(plain), all = [...names.keys()];
  // The middle of the view is in the map's own units; all else is in CSS pixels.
  const view = { x: 0.5, y: 0.5, zoom: 1, width: 0, height: 0 };
  let marked = null, selected = -1, hovered = -1, drag = null, isDue = false;

  const span = (side) => (side - 2 * MARGIN) * view.zoom;
  const left = (at) => view.width / 2 + (points.x[at] - view.x) * span(view.width);
  const top = (at) => view.height / 2 - (points.y[at] - view.y) * span(view.height);
  const isInView = (at) => left(at) >= 0 && left(at) <= view.width && top(at) >= 0 && top(at) <= view.height;

  function dots(chosen, radius, opacity) {
    pen.globalAlpha = opacity;
    for (const at of chosen) {
      pen.fillStyle = points.colours[points.kind[at]];
      pen.beginPath();
      pen.arc(left(at), top(at), radius, 0, 2 * Math.PI);
      pen.fill();
    }
    pen.globalAlpha = 1;
  }

  function ring(at) {
    Object.assign(pen, { strokeStyle: "#1c2530", lineWidth: 1.5 });
    pen.beginPath();
    pen.arc(left(at), top(at), 7, 0, 2 * Math.PI);
    pen.stroke();
  }

  // Writes names beside their points, leaving out those that would overlap.
  function label(chosen) {
    Object.assign(pen, { font: "12px sans-serif", fillStyle: "#1c2530", strokeStyle: "#fff", lineWidth: 3, lineJoin: "round" });
    const taken = [], most = MOST_NAMED * Math.min(view.width / 900, 1);
    for (const at of chosen.slice(0, 500)) {
      const text = points.name[at].replace(/^(.{28}).{2,}$/su, "$1…"), width = pen.measureText(text).width;
      const x = Math.max(left(at) + width + 9 > view.width ? left(at) - width - 9 : left(at) + 9, 0), y = top(at) + 4;
      if (taken.some((box) => x < box.x + box.width + 10 && box.x < x + width + 10 && Math.abs(box.y - y) < 17)) continue;
      pen.strokeText(text, x, y);
      pen.fillText(text, x, y);
      if (taken.push({ x, y, width }) >= most) return;
    }
  }

  function draw() {
    const scale = Math.max(devicePixelRatio, 2), visible = all.filter(isInView), stressed = marked?.filter(isInView);
    Object.assign(canvas, { width: view.width * scale, height: view.height * scale });
    pen.scale(scale, scale);
    const radius = visible.length > 10000 ? 1.3 : visible.length > 500 ? 2.2 : 3.5;
    dots(visible, radius, marked ? 0.15 : 0.6);
    if (stressed) dots(stressed, stressed.length > 500 ? radius : 4.5, 1);
    label(stressed ?? visible);
    [selected, hovered].filter((at) => at >= 0).forEach(ring);
    isDue = false;
  }

  function redraw() {
    if (!isDue) requestAnimationFrame(draw);
    isDue = true;
  }

  // Moves the map by so many pixels, and zooms it about a place.
  function move(right, down, factor = 1, x = view.width / 2, y = view.height / 2) {
    const zoom = Math.min(Math.max(view.zoom * factor, 1), MOST_ZOOM), kept = 1 - view.zoom / zoom;
    view.x += (kept * (x - view.width / 2) - right) / span(view.width);
    view.y -= (kept * (y - view.height / 2) - down) / span(view.height);
    view.zoom = zoom;
    for (const axis of "xy") view[axis] = zoom === 1 ? 0.5 : Math.min(Math.max(view[axis], 0), 1);
    tip.hidden = true;
    redraw();
  }

  // A marked point is drawn over the others, and so wins where its dot is.
  function pointAt(x, y, reach = REACH) {
    const distance = (at) => Math.hypot(left(at) - x, top(at) - y);
    const nearest = (chosen, within) => {
      let best = -1;
      for (const at of chosen) if (distance(at) < within) [best, within] = [at, distance(at)];
      return best;
    };
    const onTop = nearest(marked ?? [], 4.5);
    return onTop >= 0 ? onTop : nearest(all, reach);
  }

  function offer(title, chosen) {
    const hadFocus = list.contains(document.activeElement);
    heading.textContent = title;
    list.replaceChildren(...chosen.slice(0, MOST_LISTED).map((at) =>
      Object.assign(document.createElement("button"), { type: "button", textContent: points.name[at], onclick: () => select(at) })));
    if (hadFocus) list.firstChild?.focus();
    redraw();
  }

  function select(at) {
    if (at < 0) return search();
    [selected, marked] = [at, [at, ...points.neighbours[at]]];
    if (!isInView(at)) Object.assign(view, { x: points.x[at], y: points.y[at] });
    offer(`Nearest to ${points.name[at]}:`, points.neighbours[at]);
  }

  function search() {
    const words = plain(input.value).split(/\s+/).filter(Boolean);
    const found = words.length ? all.filter((at) => words.every((word) => names[at].includes(word))) : null;
    [selected, marked] = [-1, found];
    if (found?.length && !found.some(isInView)) move(0, 0, 0);
    count.textContent = found ? `${found.length.toLocaleString("en")} found` : "";
    offer(found ? (found.length > MOST_LISTED ? "The commonest found:" : "") : HINT, found ?? []);
  }

  function hover(at) {
    if (at !== hovered) redraw();
    hovered = at;
    tip.hidden = at < 0;
    if (tip.hidden) return;
    tip.textContent = points.name[at];
    tip.style.left = "0";
    tip.style.left = `${Math.max(Math.min(left(at) + 10, view.width - tip.offsetWidth - 1), 0)}px`;
    tip.style.top = `${canvas.offsetTop + top(at) + 12}px`;
  }

  // `offsetX` is rounded to whole pixels in some events, and neighbouring dots can be nearer than that.
  function placeOf(event) {
    const box = canvas.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  const keys = {
    ArrowLeft: () => move(60, 0), ArrowRight: () => move(-60, 0), ArrowUp: () => move(0, 60), ArrowDown: () => move(0, -60),
    "+": () => move(0, 0, 2), "=": () => move(0, 0, 2), "-": () => move(0, 0, 0.5), 0: () => move(0, 0, 0),
    Enter: () => select(pointAt(view.width / 2, view.height / 2, Infinity)), Escape: search,
  };
  canvas.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  canvas.addEventListener("pointerdown", (event) => {
    drag = { place: placeOf(event), distance: 0 };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const [x, y] = placeOf(event);
    if (!drag) return hover(pointAt(x, y));
    const [right, down] = [x - drag.place[0], y - drag.place[1]];
    drag = { place: [x, y], distance: drag.distance + Math.hypot(right, down) };
    move(right, down);
  });
  canvas.addEventListener("pointerup", (event) => {
    if (drag?.distance < 5) select(pointAt(...placeOf(event)));
    drag = null;
  });
  canvas.addEventListener("pointercancel", () => (drag = null));
  canvas.addEventListener("pointerleave", () => hover(-1));
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    move(0, 0, 2 ** (-event.deltaY / 150), ...placeOf(event));
  }, { passive: false });
  root.querySelectorAll("[data-zoom]").forEach((button) => (button.onclick = () => move(0, 0, +button.dataset.zoom)));
  input.addEventListener("input", search);
  input.addEventListener("keydown", (event) => event.key === "Enter" && selected < 0 && marked?.length && select(marked[0]));
  new ResizeObserver(() => {
    const { width, height } = canvas.getBoundingClientRect();
    Object.assign(view, { width, height });
    draw();
  }).observe(canvas);
  search();
})();
