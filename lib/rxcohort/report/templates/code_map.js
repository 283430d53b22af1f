(() => {
  const MARGIN = 40, REACH = 24, MOST_NAMED = 30, MOST_LISTED = 30;
  const root = document.currentScript.parentElement;
  const [input, count, canvas, tip, list, data] =
    ["input", "output", "canvas", ".tip", ".found", "script"].map((selector) => root.querySelector(selector));
  const points = JSON.parse(data.textContent), pen = canvas.getContext("2d");
  const xs = points.x.map((x) => MARGIN + x * (canvas.width - 2 * MARGIN));
  const ys = points.y.map((y) => MARGIN + (1 - y) * (canvas.height - 2 * MARGIN));
  const plain = (text) => text.toLowerCase().replaceAll(".", "").replaceAll("_", " ");
  const names = points.name.map(plain), all = [...names.keys()];
  const radius = all.length > 10000 ? 2.5 : 4.5;

  function dots(chosen, size, opacity) {
    pen.globalAlpha = opacity;
    for (const at of chosen) {
      pen.fillStyle = points.colours[points.kind[at]];
      pen.beginPath();
      pen.arc(xs[at], ys[at], size, 0, 2 * Math.PI);
      pen.fill();
    }
    pen.globalAlpha = 1;
  }

  // Writes names beside their points, leaving out those that would overlap.
  function label(chosen) {
    Object.assign(pen, { font: "24px sans-serif", fillStyle: "#1c2530", strokeStyle: "#fff", lineWidth: 6, lineJoin: "round" });
    const taken = [];
    for (const at of chosen) {
      const text = points.name[at].replace(/^(.{34}).{2,}$/su, "$1…"), width = pen.measureText(text).width;
      const x = xs[at] + width + 14 > canvas.width ? xs[at] - width - 14 : xs[at] + 14, y = ys[at] + 8;
      if (taken.some((box) => x < box.x + box.width + 20 && box.x < x + width + 20 && Math.abs(box.y - y) < 34)) continue;
      pen.strokeText(text, x, y);
      pen.fillText(text, x, y);
      if (taken.push({ x, y, width }) === MOST_NAMED) return;
    }
  }

  dots(all, radius, 0.6);
  const background = document.createElement("canvas");
  Object.assign(background, { width: canvas.width, height: canvas.height }).getContext("2d").drawImage(canvas, 0, 0);

  function search() {
    const words = plain(input.value).split(/\s+/).filter(Boolean);
    const found = words.length ? all.filter((at) => words.every((word) => names[at].includes(word))) : [];
    pen.clearRect(0, 0, canvas.width, canvas.height);
    pen.globalAlpha = words.length ? 0.2 : 1;
    pen.drawImage(background, 0, 0);
    dots(found, found.length > 500 ? radius : 9, 1);
    label((words.length ? found : all).slice(0, 500));
    count.textContent = words.length ? `${found.length.toLocaleString("en")} found` : "";
    list.textContent = found.slice(0, MOST_LISTED).map((at) => points.name[at]).join(" · ");
  }

  function hover(event) {
    const scale = canvas.width / canvas.clientWidth, x = event.offsetX * scale, y = event.offsetY * scale;
    let nearest = -1, least = REACH ** 2;
    for (const at of all) {
      const distance = (xs[at] - x) ** 2 + (ys[at] - y) ** 2;
      if (distance < least) [nearest, least] = [at, distance];
    }
    tip.hidden = nearest < 0;
    if (tip.hidden) return;
    tip.textContent = points.name[nearest];
    tip.style.left = `${Math.min(event.offsetX + 12, canvas.clientWidth - tip.offsetWidth)}px`;
    tip.style.top = `${canvas.offsetTop + event.offsetY + 16}px`;
  }

  input.addEventListener("input", search);
  canvas.addEventListener("pointermove", hover);
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  search();
})();
