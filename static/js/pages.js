// What every page does in the browser. Listeners sit on the document, so they outlive htmx's swaps.
(() => {
  const root = document.documentElement;

  function remember(name, value) {
    document.cookie = `${name}=${value}; path=/; max-age=31536000; samesite=lax`;
  }

  function onClick(selector, act) {
    document.addEventListener("click", (event) => {
      const target = event.target.closest(selector);
      if (target) act(target);
    });
  }

  remember("fairhours_zone", Intl.DateTimeFormat().resolvedOptions().timeZone);

  onClick("[data-switch-theme]", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    remember("fairhours_theme", root.dataset.theme);
    document.dispatchEvent(new Event("themechange"));
  });

  onClick(".menu-button", (button) => {
    button.setAttribute("aria-expanded", button.getAttribute("aria-expanded") !== "true");
  });

  onClick(".copy button", async (button) => {
    const source = button.closest(".copy").querySelector("pre");
    const label = button.querySelector("[aria-live]");
    try {
      await navigator.clipboard.writeText(source.textContent);
      label.textContent = "Copied";
    } catch {
      // Browsers offer no clipboard over plain HTTP.
      getSelection().selectAllChildren(source);
      label.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (label.textContent = "Copy"), 2000);
  });

  document.addEventListener("submit", (event) => {
    const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
    if (question && !confirm(question)) event.preventDefault();
  });

  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") document.querySelector(".switcher[open]")?.removeAttribute("open");
  });

  // A refresh must not take the focus or a selection away, nor load the server for a hidden tab.
  document.addEventListener("htmx:beforeRequest", (event) => {
    const region = event.target;
    if (!region.matches("[data-live]")) return;
    const selection = getSelection();
    const selecting = !selection.isCollapsed && region.contains(selection.anchorNode);
    if (document.hidden || selecting || region.querySelector(":focus-visible")) event.preventDefault();
  });

  // Ages count on from the server's figure, so a wrong clock on this computer does no harm.
  const firstSeen = new WeakMap();
  function showAges() {
    for (const element of document.querySelectorAll("[data-age]")) {
      if (!firstSeen.has(element)) firstSeen.set(element, Date.now());
      const seconds = Number(element.dataset.age) + (Date.now() - firstSeen.get(element)) / 1000;
      if (seconds < 60) element.textContent = `${Math.floor(seconds)} s ago`;
      else if (seconds < 3600) element.textContent = `${Math.floor(seconds / 60)} min ago`;
      else if (seconds < 48 * 3600) element.textContent = `${Math.floor(seconds / 3600)} h ago`;
    }
  }
  setInterval(showAges, 1000);

  document.querySelector('[aria-invalid="true"]')?.focus();
})();
