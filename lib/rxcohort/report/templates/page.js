// What is wider than the screen says so, and can be scrolled from the keyboard.
const overflow = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const isCut = target.scrollWidth > target.clientWidth + 1;
    target.parentElement.classList.toggle("cut", isCut);
    isCut ? target.setAttribute("tabindex", 0) : target.removeAttribute("tabindex");
  }
});
document.querySelectorAll(".scroll").forEach((box) => overflow.observe(box));

// A browser prints only what is open.
addEventListener("beforeprint", () => {
  const closed = [...document.querySelectorAll("details:not([open])")];
  closed.forEach((each) => (each.open = true));
  addEventListener("afterprint", () => closed.forEach((each) => (each.open = false)), { once: true });
});
