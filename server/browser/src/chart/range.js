// The form under a chart always starts from the chart's range.
const form = document.querySelector("form.range");

// Browsers bring back what was typed when one goes Back, while the chart has its own range.
addEventListener("pageshow", () => form?.reset());

form?.addEventListener("reset", () => {
  form.querySelector("[data-scripted]").textContent = "";
});

form?.addEventListener("submit", (event) => {
  const { from, to } = form.elements;
  if (!from.value || !to.value || from.valueAsNumber < to.valueAsNumber) return;
  event.preventDefault();
  form.querySelector("[data-scripted]").textContent = "The range must start before it ends.";
});
