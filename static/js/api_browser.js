(() => {
  const element = document.getElementById("api-browser");
  const dark = matchMedia("(prefers-color-scheme: dark)");

  function followTheme() {
    const root = document.documentElement;
    root.classList.toggle("dark-mode", root.dataset.theme ? root.dataset.theme === "dark" : dark.matches);
  }
  followTheme();
  document.addEventListener("themechange", followTheme);
  dark.addEventListener("change", followTheme);

  // Swagger UI gives its inputs no names for screen readers.
  new MutationObserver(() => {
    for (const input of element.querySelectorAll(":is(textarea, select, input):not([aria-label])")) {
      input.setAttribute("aria-label", input.closest("[data-param-name]")?.dataset.paramName ?? "Request body");
    }
  }).observe(element, { childList: true, subtree: true });

  SwaggerUIBundle({
    domNode: element,
    url: element.dataset.schema,
    validatorUrl: null,
    deepLinking: false,
    defaultModelsExpandDepth: -1,
    requestInterceptor(request) {
      request.headers["X-CSRFToken"] = element.dataset.csrf;
      return request;
    },
  });
})();
