export const dark = matchMedia("(prefers-color-scheme: dark)");

// Children that are strings stay text. Those that are false, null or empty are left out.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const colour = (within, name) => getComputedStyle(within).getPropertyValue(`--${name}`);
